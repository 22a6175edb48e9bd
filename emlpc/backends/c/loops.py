"""A loop as the body of a C function."""

from collections.abc import Mapping, Sequence
from math import isfinite, isnan
from typing import assert_never

from emlpc.backends.c.addresses import Parameters, summed
from emlpc.ir import functions
from emlpc.ir.tensors import Map, Multiply, Select
from emlpc.loops.cpu import values as v
from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.order import in_good_order
from emlpc.loops.cpu.paths import summed_in_runs
from emlpc.loops.cpu.steps import Loop, Pooling, Store
from emlpc.loops.cpu.tiling import MOST_LANES
from emlpc.loops.cpu.values import Value

LOWEST: Mapping[Pooling | None, str] = {"sum": "0", "max": "-INFINITY"}  # where each pooling starts

_ROWS = -1  # stands for the rows among a loop's axes
_FEW_SCALARS = 12  # so many that do not change along the channels may wait in registers
_FLOAT32_MAX = 3.4028234e38

_Bounds = dict[int, tuple[str, str]]  # where each axis starts and stops


def literal(number: float, real_bytes: int) -> str:
    if isnan(number):
        return "(real)NAN"
    if not isfinite(number) or (real_bytes == 4 and abs(number) > _FLOAT32_MAX):
        return "(real)INFINITY" if number > 0 else "(real)-INFINITY"
    if real_bytes == 8:
        return repr(number)
    return f"{float(f'{number:.9g}') if abs(number) > 1e-45 else 0.0!r}f"


def loop_body(
    loop: Loop, has_rows: bool, split: int | None, parameters: Parameters, real_bytes: int
) -> list[str]:
    """The loop's lines. The axis `split` runs only from `start` to `stop`."""
    bounds = {_ROWS: ("0", "n")} if has_rows else {}
    bounds |= {k: ("start", "stop") if k == split else ("0", str(size)) for k, size in enumerate(loop.sizes)}
    return _transposing(loop, bounds, parameters) or _Body(loop, bounds, parameters, real_bytes).lines


def _header(bounds: _Bounds, axis: int, is_vector: bool = False) -> str:
    index, (start, stop) = "r" if axis == _ROWS else f"i{axis}", bounds[axis]
    return (
        f"for (ptrdiff_t {index} = {start}; {index} < {stop}; {index}{' += LANES' if is_vector else '++'}) {{"
    )


def _transposing(loop: Loop, bounds: _Bounds, parameters: Parameters) -> list[str]:
    """Calls of the library's `transpose`, if the loop only swaps two axes that are contiguous in turn."""
    [(target, value, pooling), *others] = loop.stores
    if others or pooling or loop.lanes != "none" or not isinstance(value.op, v.Load):
        return []
    source = value.op.access
    if any(x.buffer.rows_inner or x.buffer.is_index or 1 not in x.strides for x in (source, target)):
        return []
    down, along = target.strides.index(1), source.strides.index(1)
    if (
        down == along
        or loop.sizes[down] * loop.sizes[along] < 64
        or any(source.all_strides(k)[1] for k in (down, along))
    ):
        return []

    def corner(x: Access, writes: bool) -> str:
        fixed = x.restrided(
            lambda strides: [step * (k not in (down, along)) for k, step in enumerate(strides)]
        )
        starts = [("start", x.strides[k]) for k in (down, along) if bounds[k][0] != "0"]
        return summed([(parameters.address(fixed, writes), 1), *starts, ("", parameters.offset(x))])

    outer = [axis for axis in bounds if axis not in (down, along)]
    sizes = ", ".join(" - ".join(reversed(bounds[k])).removesuffix(" - 0") for k in (down, along))
    places = (
        f"{corner(source, False)}, {source.strides[down]}, {corner(target, True)}, {target.strides[along]}"
    )
    return [
        *(_header(bounds, axis) for axis in outer),
        f"transpose({sizes}, {places}, 0);",
        *"}" * len(outer),
    ]


def _moves(x: Access, axis: int) -> bool:
    return x.moves_with_rows if axis == _ROWS else x.moves_with(axis)


class _Body:
    """A loop's lines. The axes that every store sums over are innermost, so those sums stay in registers."""

    def __init__(self, loop: Loop, bounds: _Bounds, parameters: Parameters, real_bytes: int) -> None:
        self.loop, self.bounds, self.parameters, self.real_bytes = loop, bounds, parameters, real_bytes
        self.vector = {"rows": _ROWS, "last": len(loop.sizes) - 1, "none": None}[loop.lanes]
        self.is_ragged = loop.lanes == "last" and loop.sizes[-1] % MOST_LANES != 0
        self.in_runs = summed_in_runs(loop)
        self.has_many_scalars = (
            loop.lanes == "last" and sum(not x.strides[-1] for x in loop.loads) > _FEW_SCALARS
        )
        axes = [axis for axis in bounds if axis != self.vector]
        inner = [axis for axis in axes if not any(_moves(store.target, axis) for store in loop.stores)]
        if self.in_runs:
            inner, self.bounds = [_ROWS], bounds | {_ROWS: ("run", "next")}
        outer = [axis for axis in axes if axis not in inner]
        self.order = [*outer, *([] if self.vector is None else [self.vector]), *inner]

        self.names: dict[str, str] = {}  # of each expression that has been computed
        self.texts: dict[Value, str] = {}
        self.inside: list[str] = []
        starts: dict[int, list[str]] = {depth: [] for depth in range(len(self.order) + 1)}
        ends: dict[int, list[str]] = {depth: [] for depth in starts}
        depths = {
            x.target: max((k + 1 for k, axis in enumerate(self.order) if _moves(x.target, axis)), default=0)
            for x in loop.stores
        }
        depths |= dict.fromkeys(self.in_runs, len(self.order) - 1)
        pooled = [x for x in loop.stores if x.pooling and depths[x.target] < len(self.order)]
        totals = {x.target: f"total{number}" for number, x in enumerate(pooled)}
        if depths.keys().isdisjoint(loop.loads):
            work = in_good_order(loop, totals)
        else:  # an update in place
            work = [*(store.value for store in loop.stores), *loop.stores]
        for item in work:
            value = self._computed(item.value if isinstance(item, Store) else item)
            if isinstance(item, Store) and item.target in totals:
                self.inside.append(self._pooled_in(totals[item.target], item, value))
            elif isinstance(item, Store):
                self.inside.append(self._stored(item, value, self._pointer(item.target, writes=True)))
        for depth in starts:
            own = {totals[x.target]: x for x in pooled if depths[x.target] == depth}
            starts[depth] = [f"vec {total} = NUMBER({LOWEST[x.pooling]});" for total, x in own.items()]
            ends[depth] = self._stored_totals(own)
        self.lines = self._nested(starts, ends)
        if self.in_runs:
            pick = self.in_runs[0].pick
            assert pick
            targets = parameters.name(pick.place)
            search = f"while (next < n && {targets}[next] == {targets}[run]) next++;"
            self.lines = [
                "for (ptrdiff_t run = 0, next = 0; run < n; run = next) {",
                search,
                *self.lines,
                "}",
            ]

    def _stored_totals(self, stores: Mapping[str, Store]) -> list[str]:
        address, offset = self.parameters.address, self.parameters.offset
        row = "run" if self.in_runs else "r"
        places = {
            k: summed([(address(x.target, True, row), 1), ("", offset(x.target))]) for k, x in stores.items()
        }
        sums = [k for k, x in stores.items() if x.pooling == "sum" and not self._is_vector(x.target)]
        sums = [] if self.vector is None else sums[: len(sums) // 4 * 4]
        pairs = [f"{places[k]}, {k}" for k in sums]
        lines = [f"add_sums_of_lanes({', '.join(pairs[k : k + 4])});" for k in range(0, len(sums), 4)]
        return lines + [self._stored(x, k, places[k]) for k, x in stores.items() if k not in sums]

    def _nested(self, starts: dict[int, list[str]], ends: dict[int, list[str]]) -> list[str]:
        needs_live = any(
            "live" in line or "EACH" in line for part in (self.inside, *ends.values()) for line in part
        )
        lines = ["const int live = 1;"] if needs_live and self.vector is None else []
        for depth, axis in enumerate(self.order):
            lines += [*starts[depth], _header(self.bounds, axis, axis == self.vector)]
            if needs_live and axis == self.vector:
                count = f"(int)least(LANES, {'n - r' if axis == _ROWS else f'stop - i{axis}'})"
                if axis != _ROWS and not (self.is_ragged and self.bounds[axis][1] == "stop"):
                    count = f"LIVE({self.loop.sizes[-1]}, i{axis})"
                lines.append(f"const int live = {count};")
        lines += self.inside
        for depth in reversed(range(len(self.order))):
            lines += ["}", *ends[depth]]
        return lines

    def _is_vector(self, x: Access) -> bool:
        return self.vector is not None and _moves(x, self.vector)

    def _pooled_in(self, total: str, store: Store, value: str) -> str:
        is_sum = store.pooling == "sum"
        if (self.is_ragged or self.vector == _ROWS) and not self._is_vector(store.target):
            value = f"ONLY({value}, live, {LOWEST[store.pooling]})"
        return f"{total} += {value};" if is_sum else f"{total} = larger({value}, {total});"

    def _stored(self, store: Store, value: str, place: str) -> str:
        if self._is_vector(store.target):
            held = self._vector_at(store.target, place)
            value = {None: value, "sum": f"{held} + {value}", "max": f"larger({held}, {value})"}[
                store.pooling
            ]
            is_whole = self._fills_vectors(store.target)
            return f"STORE({place}, {value});" if is_whole else f"store_part({place}, {value}, live);"
        if store.pooling is None:
            return f"*({place}) = LANE({value}, 0);"
        of_lanes = "sum_of_lanes({})" if store.pooling == "sum" else "largest_lane({})"
        number = ("LANE({}, 0)" if self.vector is None else of_lanes).format(value)
        if store.pooling == "sum":
            return f"*({place}) += {number};"
        return f"*({place}) = larger_number(*({place}), {number});"

    def _fills_vectors(self, x: Access) -> bool:
        """Whether whole vectors fit. Across the rows, only a tile has room past the last row."""
        return x.buffer.scope == "tile" if self.vector == _ROWS else not self.is_ragged

    def _vector_at(self, x: Access, place: str) -> str:
        return f"LOAD({place})" if self._fills_vectors(x) else f"load_part({place}, live)"

    def _pointer(self, x: Access, writes: bool = False) -> str:
        kind = "real *const" if writes else f"const {'int32_t' if x.buffer.is_index else 'real'} *const"
        address = self.parameters.address(x, writes)
        if self.has_many_scalars and not (writes or x.buffer.is_index or self._is_vector(x)):
            address = f"afresh({address})"
        name = self._named(address, kind, "p")
        return summed([(name, 1), ("", self.parameters.offset(x))])

    def _named(self, text: str, kind: str = "const vec", letter: str = "v") -> str:
        if (key := f"{kind} {text}") not in self.names:
            self.names[key] = f"{letter}{len(self.names)}"
            self.inside.append(f"{kind} {self.names[key]} = {text};")
        return self.names[key]

    def _computed(self, root: Value) -> str:
        stack = [root]
        while stack:
            value = stack[-1]
            if waiting := [x for x in v.operands(value) if x not in self.texts]:
                stack += reversed(waiting)
            elif stack.pop() not in self.texts:
                text = self._text(value)
                self.texts[value] = text if text.isidentifier() else self._named(text)
        return self.texts[root]

    def _text(self, value: Value) -> str:
        match value.op:
            case v.Load(access):
                place = self._pointer(access)
                return self._vector_at(access, place) if self._is_vector(access) else f"SPLAT(*({place}))"
            case v.Number(number):
                return f"NUMBER({literal(number, self.real_bytes)})"
            case v.Sum(coefficients):
                return self._sum(coefficients, value.inputs)
            case Multiply():
                return self._product(value)
            case v.Larger():
                return "larger({}, {})".format(*(self.texts[x] for x in value.inputs))
            case Map(function, exponent):
                return functions.lookup(function, exponent).c.format(self.texts[value.inputs[0]])
            case Select(relation):
                a, b, yes, no = (self.texts[x] for x in value.inputs)
                return f"WHERE({a} {relation} {b}, {yes}, {no})"
        assert_never(value.op)

    def _product(self, value: Value) -> str:
        return " * ".join(sorted(self.texts[x] for x in value.inputs))

    def _sum(self, coefficients: Sequence[float], terms: Sequence[Value]) -> str:
        """The text of a sum. Its products are written within it, so that each is one fused multiply-add."""
        text = ""
        for coefficient, x in zip(coefficients, terms, strict=True):
            is_unit = abs(coefficient) == 1
            term = self._product(x) if is_unit and isinstance(x.op, Multiply) else self.texts[x]
            term = term if is_unit else f"{literal(abs(coefficient), self.real_bytes)} * {term}"
            text += f" - {term}" if coefficient < 0 else f" + {term}"
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"
