"""A tensor program as Python functions, one for each layer. A dialect spells the array operations."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, pairwise
from textwrap import shorten
from typing import Protocol, TypeAlias, assert_never

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import tensors as t
from emlpc.ir.polynomials import Polynomial, operands
from emlpc.ir.program import Program, Statement
from emlpc.ir.sets import Nearest, Neighbours
from emlpc.ir.signature import parsed
from emlpc.ir.sizes import BATCH, Size, Symbol, known, per_row, symbols, unmerged
from emlpc.ir.tensors import Tensor

_WIDTH = 90  # characters of an expression, beyond which its operands get lines of their own
# The package's own names.
_TAKEN = """t w run inputs chunks rt jax jnp torch F load read unzipped _runtime _gpu _fused _network
    _network_in_stages _numbers einsum fused_einsum stored couple pick place end_to_end by_size in_chunks
    polynomials"""
_SUM, _PRODUCT, _ATOM = range(3)  # how tightly an expression binds


# The ops that each framework spells in its own way. The others have one name in both runtimes.
DialectOp: TypeAlias = (
    t.Transpose | t.Broadcast | t.Reduce | t.Concat | t.Gather | t.Segment | t.Map | t.Einsum
)


class Dialect(Protocol):
    module: str  # the name of the framework's NumPy-like functions

    def call(self, op: DialectOp, tensor: Tensor, args: Sequence[str]) -> str:
        """Return the expression for a tensor, given those for its inputs."""

    def split(self, x: str, sizes: Sequence[int], axis: int) -> str: ...


@dataclass(frozen=True)
class Listing:
    """`functions` ends with `_network(w, run, inputs)`, which maps a dict of (batch, size) arrays to one.

    `w` holds the weights. `run` gives `constant(name)`, `full(shape, value)`, `eye(n)`, `blank(symbol)`
    and `noise(shape, rate, stream)`, in the working dtype, and `size(symbol)`.
    """

    functions: str
    constants: dict[str, Array]


@lru_cache(maxsize=256)
def comment(text: str, width: int = 100) -> str:
    """Make any text safe to stand in a comment or a docstring."""
    plain = "".join(c if c.isprintable() and c != "\\" else " " for c in text).replace('"', "'")
    return shorten(plain, width, placeholder=" ...")


def literal(text: str) -> str:
    """Spell any text as a Python string."""
    return repr(text) if "'" in text or '"' in text else f'"{repr(text)[1:-1]}"'


def size_text(size: Size) -> str:
    factors = unmerged(size) if isinstance(size, Symbol) else [size]
    return " * ".join(f"run.size({literal(n.name)})" if isinstance(n, Symbol) else str(n) for n in factors)


def shape_text(shape: Sequence[Size]) -> str:
    """Return the arguments of a `reshape`. A lone symbolic size is left to be inferred."""
    inferred = len(symbols(shape)) == 1
    sizes = ("-1" if inferred and isinstance(size, Symbol) else size_text(size) for size in shape)
    return ", ".join(sizes) or "()"


def kept_shape(shape: Sequence[Size]) -> tuple[int, ...]:
    """Return the shape of a broadcast, with -1 for the symbolic axes, which it keeps as they are."""
    return tuple(-1 if isinstance(size, Symbol) else size for size in shape)


def listing(program: Program, dialect: Dialect, constants: dict[t.Data, str] | None = None) -> Listing:
    """Print a program. `constants` has the names that other functions of the same module already use."""

    def section(statement: Statement) -> str:
        layers = program.graph.layers
        return "/".join(layers[statement.layer].name.split("/")[:2]) if statement.layer < len(layers) else ""

    computed = [s for s in program.statements if not is_given(s.tensor)]
    sections = [(name, list(run)) for name, run in groupby(computed, section)]
    ending = sections.pop()[1] if sections and not sections[-1][0] else []
    uses = Counter(source for s in computed for source in s.tensor.inputs) + Counter(program.outputs.values())
    constants = dict(constants or {})
    network = PythonFunction(program, dialect, constants, uses)
    texts = []
    for name, statements in sections:
        made = {s.tensor: s for s in statements}
        inside = Counter(source for s in statements for source in s.tensor.inputs)
        taken = [x for x in inside if x not in made and (x in network.names or isinstance(x.op, t.Argument))]
        given = [s for s in statements if uses[s.tensor] > inside[s.tensor]]
        function = PythonFunction(program, dialect, constants, uses)
        parameters = [function.bind(x, network.stems.get(x) or _stem(x, "")) for x in taken]
        function.write(statements, {s.tensor for s in given})
        title = network.fresh("_" + _identifier(name))
        results = ", ".join(function.names[s.tensor] for s in given)
        texts.append(define(title, ["w", "run", *parameters], [*function.lines, f"return {results}"]))
        call = f"{title}({', '.join(['w', 'run', *(network.operand(x, _SUM) for x in taken)])})"
        network.lines.append(
            f"{', '.join(network.bind(s.tensor, _stem(s.tensor, s.rep)) for s in given)} = {call}"
        )
    network.write(ending, set())
    outputs = ", ".join(f"{literal(name)}: {network.operand(y, _SUM)}" for name, y in program.outputs.items())
    texts.append(define("_network", ["w", "run", "inputs"], [*network.lines, f"return {{{outputs}}}"]))
    return Listing("\n\n\n".join(texts), {name: data.array for data, name in constants.items()})


def _regroups_several_axes(old: Sequence[Size], new: Sequence[Size]) -> bool:
    """Whether a reshape within each sample does more than split one axis, or merge one run of axes.

    Under an explicit mesh, JAX follows the sharding through only those two. So it goes by way of flat rows.
    """
    if not old[:1] == new[:1] == (BATCH,) or len(symbols(old)) > 1:
        return False
    before, after = ([size for size in shape if size != 1] for shape in (old, new))
    for end in 0, -1:
        while before and after and before[end] == after[end]:
            del before[end], after[end]
    return len(before) > 1 and len(after) > 1


def _is_one_number(array: Array) -> bool:
    return bool(np.isfinite(array).all() and np.ptp(array) == 0)


def _number(x: Tensor, beside: Tensor) -> str | None:
    """Spell x as a plain number, if it is one and the array beside it gives the shape and the dtype."""
    if x.value is None or x.value.size != 1 or beside.value is not None or len(x.shape) > len(beside.shape):
        return None
    return repr(x.value.item()) if np.isfinite(x.value).all() else None


def is_given(x: Tensor) -> bool:
    """Whether it is spelled out wherever it is used, as a constant or a weight in any shape is."""
    if x.op == t.Reshape():
        return isinstance(x.inputs[0].op, t.Parameter)
    return not x.inputs and not isinstance(x.op, t.Noise)


def define(name: str, parameters: Iterable[str], lines: Iterable[str]) -> str:
    return "\n".join([f"def {name}({', '.join(parameters)}):", *(f"    {line}".rstrip() for line in lines)])


def _identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]


def _stem(tensor: Tensor, rep: str) -> str:
    """Return a name for a value, after its rep if it is a layer's result."""
    text = (
        tensor.op.name
        if isinstance(tensor.op, t.Argument)
        else re.sub(r"^\d+\*|, .*", "", rep).replace("**", "")
    )
    return _identifier(text).lstrip("0123456789_") or "t"


class PythonFunction:
    """The lines of one Python function, as it is written."""

    def __init__(
        self,
        program: Program,
        dialect: Dialect,
        constants: dict[t.Data, str],
        uses: Counter[Tensor],
    ):
        self.program, self.dialect, self.constants, self.uses = program, dialect, constants, uses
        self.names: dict[Tensor, str] = {}
        self.stems: dict[Tensor, str] = {}
        self.inlined: dict[Tensor, tuple[str, int]] = {}
        self.lines: list[str] = []
        self.used = Counter(_TAKEN.split())

    def fresh(self, stem: str) -> str:
        name = stem
        while self.used[name] or keyword.iskeyword(name):
            self.used[stem] += 1
            name = f"{stem}{'' if stem == 't' else '_'}{self.used[stem] - 1}"
        self.used[name] += 1
        return name

    def bind(self, tensor: Tensor, stem: str) -> str:
        self.stems[tensor] = stem
        self.names[tensor] = self.fresh(stem)
        return self.names[tensor]

    def write(self, statements: Sequence[Statement], returned: set[Tensor]) -> None:
        cuts: dict[tuple[Tensor, int], list[Statement]] = {}
        for s in statements:
            if isinstance(s.tensor.op, t.Slice):
                cuts.setdefault((s.tensor.inputs[0], s.tensor.op.axis), []).append(s)
        layers = self.program.graph.layers
        for index, run in groupby(statements, lambda s: s.layer):
            if index < len(layers):
                self._heading(f"{layers[index].op}: {layers[index].rep}")
            for s in run:
                tensor = s.tensor
                if isinstance(tensor.op, t.Slice):
                    self._split(
                        tensor.inputs[0], tensor.op.axis, cuts.pop((tensor.inputs[0], tensor.op.axis), [])
                    )
                if isinstance(tensor.op, Polynomial) and tensor not in self.names:
                    self._polynomials([s.tensor for s in statements if s.tensor.inputs == tensor.inputs])
                if tensor in self.names:
                    continue
                text, binding = self._shortened(tensor)
                if self.uses[tensor] == 1 and tensor not in returned and not s.rep:
                    self.inlined[tensor] = text, binding
                    continue
                shape = comment(", ".join(map(str, tensor.shape)))
                note = f"  # {comment(s.rep, 60)}: ({shape})" if s.rep else ""
                self.lines.append(f"{self.bind(tensor, _stem(tensor, s.rep))} = {text}{note}")

    def _heading(self, text: str) -> None:
        if self.lines:
            self.lines.append("")
        self.lines.append(f"# {comment(text)}")

    def _shortened(self, tensor: Tensor) -> tuple[str, int]:
        """Return a tensor's expression, after naming its longest operands until it fits."""
        texts = {x: self.operand(x, _SUM) for x in tensor.inputs if x.inputs and x not in self.names}
        waiting = sorted(texts, key=lambda x: len(texts[x]))
        while len((found := self.expression(tensor))[0]) > _WIDTH and waiting:
            x = waiting.pop()
            self.lines.append(f"{self.bind(x, 't')} = {texts[x]}")
        return found

    def _split(self, x: Tensor, axis: int, slices: Sequence[Statement]) -> None:
        """Print disjoint slices as one split, whose derivative is a concatenation, not a sum of paddings."""
        spans = {(s.tensor.op.start, s.tensor.op.stop): s for s in slices if isinstance(s.tensor.op, t.Slice)}
        runs = list(pairwise(sorted({0, known(x.shape[axis]), *(edge for span in spans for edge in span)})))
        if len(spans) > 1 and set(spans) <= set(runs):
            text = self.dialect.split(self.operand(x, _ATOM), [stop - start for start, stop in runs], axis)
            parts = (spans.get(run) for run in runs)
            targets = (self.bind(s.tensor, _stem(s.tensor, s.rep)) if s else "_" for s in parts)
            self.lines.append(f"{', '.join(targets)} = {text}")

    def _polynomials(self, alike: Sequence[Tensor]) -> None:
        """Print the polynomials of one list of inputs as one call, which is one kernel."""
        ops = {y: y.op for y in alike if isinstance(y.op, Polynomial)}
        first, op = next(iter(ops.items()))
        for x in first.inputs:
            if x in self.inlined:
                text = self.operand(x)
                self.lines.append(f"{self.bind(x, 't')} = {text}")
        arrays = zip([*operands(first), first], op.routes, strict=True)
        sizes = {route: x.shape[0] for x, route in arrays}

        def picked(k: int) -> str:
            index = first.inputs[k].op
            edges = (
                self.program.graph.sets.get(parsed(index.name)[1]) if isinstance(index, t.Argument) else None
            )
            return (
                "label"
                if isinstance(sizes[k], int)
                else "few"
                if isinstance(edges, Neighbours | Nearest)
                else "many"
            )

        tables = (f"run.constants[{self._constant(own.table)}]" for own in ops.values())
        shapes = (", ".join(map(size_text, y.shape)) for y in ops)
        results = map("({}, ({}), {})".format, tables, shapes, (own.routes[-1] for own in ops.values()))
        given = (f"({self.operand(x)}, {k})" for x, k in zip(operands(first), op.routes, strict=False))
        indices = (f'({self.operand(x)}, "{picked(k)}")' for k, x in enumerate(first.inputs) if k in sizes)
        arguments = [f"    [{', '.join(texts)}]," for texts in (results, given, indices)]
        self.lines += [f"[{', '.join(self.bind(y, 't') for y in ops)}] = polynomials(", *arguments, ")"]

    def operand(self, x: Tensor, binding: int = _SUM) -> str:
        if x in self.names:
            return self.names[x]
        text, own = self.inlined.get(x) or self.expression(x)
        return text if own >= binding else f"({text})"

    def _runtime(self, function: str, xs: Sequence[Tensor], *more: object) -> str:
        return f"rt.{function}({', '.join([*map(self.operand, xs), *map(str, more)])})"

    def _constant(self, data: t.Data) -> str:
        """Return a constant's name, as a string literal."""
        stem = "indices" if data.array.dtype.kind == "i" else "basis"
        return literal(self.constants.setdefault(data, f"{stem}{len(self.constants)}"))

    def expression(self, tensor: Tensor) -> tuple[str, int]:
        xs = tensor.inputs
        match tensor.op:
            case t.Add() | t.Multiply():
                sign, binding = ("+", _SUM) if isinstance(tensor.op, t.Add) else ("*", _PRODUCT)
                a, b = xs[::-1] if xs[0].value is not None else xs
                right = _number(b, a) or self.operand(b, binding + 1)
                return f"{self.operand(a, binding)} {sign} {right}", binding
            case t.Select(relation):
                a, b, x, y = xs
                texts = [
                    _number(own, other) or self.operand(own)
                    for own, other in ((a, b), (b, a), (x, y), (y, x))
                ]
                text = "{}.where({} {} {}, {}, {})".format(
                    self.dialect.module, texts[0], relation, *texts[1:]
                )
            case t.Scale(factor):
                text = self.operand(xs[0], _ATOM)
                return f"-{text}" if factor == -1 else f"{factor!r} * {text}", _PRODUCT
            case t.Argument(name):
                text = f"inputs[{literal(name)}]"
            case t.Parameter(name):
                text = f"w[{literal(name)}]"
            case t.Constant(data) if tensor.dtype is t.DType.REAL and _is_one_number(data.array):
                text = f"run.full({tensor.shape}, {float(data.array.flat[0])!r})"
            case t.Constant(data):
                text = f"run.constant({self._constant(data)})"
            case t.Blank():
                [rows] = symbols(tensor.shape)
                text = "run.blank()" if rows == BATCH else f"run.blank({literal(rows.name)})"
            case t.Eye():
                text = f"run.eye({tensor.shape[0]})"
            case t.Noise(rate, stream):
                text = f"run.noise([{', '.join(map(size_text, tensor.shape))}], {rate!r}, {stream})"
            case t.Reshape() if _regroups_several_axes(xs[0].shape, tensor.shape):
                flat = f"{self.operand(xs[0], _ATOM)}.reshape(-1, {per_row(tensor.shape)})"
                text = f"{flat}.reshape({shape_text(tensor.shape)})"
            case t.Reshape():
                text = f"{self.operand(xs[0], _ATOM)}.reshape({shape_text(tensor.shape)})"
            case t.Slice(axis, start, stop):
                text = f"{self.operand(xs[0], _ATOM)}[{':, ' * axis}{start or ''}:{stop}]"
            case t.Transpose() | t.Reduce() | t.Broadcast() | t.Gather():  # perhaps methods of their operand
                text = self.dialect.call(tensor.op, tensor, [self.operand(x, _ATOM) for x in xs])
            case t.Concat() | t.Segment() | t.Map() | t.Einsum():
                text = self.dialect.call(tensor.op, tensor, [self.operand(x) for x in xs])
            case t.Pad(axis, before, after):
                text = self._runtime("pad", xs, axis, before, after)
            case t.Convolve():
                text = self._runtime("convolve_spectral", xs)
            case t.Correlate(strides=strides, dilations=dilations, margins=margins):
                text = self._runtime("correlate", xs, strides, dilations, margins)
            case t.Coupling(coefficients, spec):  # only the form for GPUs keeps any
                own, *_, result = t.letters(spec)
                operands = ", ".join(map(self.operand, xs))
                table = f"run.constants[{self._constant(coefficients)}]"
                text = f"couple({table}, {operands}, {result.index(own[0])})"
            case t.Variable():
                raise AssertionError(f"lowering leaves no {tensor.op}")
            case _:
                assert_never(tensor.op)
        return text, _ATOM


def axes_text(axes: Sequence[int]) -> str:
    return str(axes[0] if len(axes) == 1 else tuple(axes))
