"""A matrix product as calls of the library's kernels."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

from emlpc.backends.c.addresses import Parameters, Tiles, steps_of, summed
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.steps import Matmul


class _Axis(NamedTuple):
    """An axis of `size` steps, times `count` if `of_rows`. Each moves a, b and c this far."""

    size: int
    a: int = 0
    b: int = 0
    c: int = 0
    of_rows: bool = False


_NONE = _Axis(1)


def matmul_lines(
    matmul: Matmul, rows: Symbol | None, count: str, tiles: Tiles, starts: Sequence[str], split: int | None
) -> list[str]:
    """The calls for one product. `starts` are the first addresses of a, b and c.

    `count` names the number of rows in the tile, or else the length of this thread's run of the axis `split`.
    """
    operands = matmul.left, matmul.right, matmul.target
    row_steps, steps = zip(*(steps_of(x.buffer, tiles) for x in operands), strict=True)
    axes = [
        _Axis(size, *(x.strides[k] * step for x, step in zip(operands, steps, strict=True)))
        for k, size in enumerate(matmul.sizes)
    ]
    usual = tiles[rows] if rows else 1  # of `count`
    if split is not None:
        usual, axes[split] = axes[split].size, axes[split]._replace(size=1, of_rows=True)
    lanes = None if matmul.form == "across rows" else axes.pop()
    if rows and lanes:
        axes.append(_Axis(1, *row_steps)._replace(of_rows=True) if tiles[rows] > 1 else _NONE)
    axes = _merged([axis for axis in axes if axis.size > 1 or axis.of_rows])
    while lanes and (outer := next((axis for axis in axes if _follows(axis, lanes)), None)):
        axes.remove(outer)
        lanes = lanes._replace(size=outer.size * lanes.size, of_rows=outer.of_rows)

    def length(axis: _Axis) -> int:
        return axis.size * (usual if axis.of_rows else 1)

    def taken(suits: Callable[[_Axis], bool]) -> _Axis:
        found = max(filter(suits, axes), key=length, default=_NONE)
        if found in axes:
            axes.remove(found)
        return found

    def size(axis: _Axis) -> str:
        return summed([(count, axis.size)]) if axis.of_rows else str(axis.size)

    m = taken(lambda axis: axis.c != 0 and axis.b == 0)
    if matmul.form == "dots" and lanes:
        n = taken(lambda axis: axis.c != 0 and axis.a == 0)
        call = (
            f"dots({size(m)}, {size(n)}, {size(lanes)}, {{}}, {m.a}, {{}}, {n.b}, {{}}, {m.c}, {n.c}, {{}});"
        )
    else:
        k, j = taken(lambda axis: axis.c == 0), taken(lambda axis: axis.c == 0)
        width = size(lanes) if lanes else f"({count} + LANES - 1) / LANES * LANES"
        left, right = f"{{}}, {m.a}, {j.a}, {k.a}", f"{{}}, {j.b}, {k.b}"
        call = f"multiply({size(m)}, {width}, {size(j)}, {size(k)}, {left}, {right}, {{}}, {m.c}, {{}});"

    # What is left of the axes is looped over. Each step along a summed one but the first adds to the result.
    moves = [[(f"i{k}", axis[1 + which]) for k, axis in enumerate(axes)] for which in range(3)]
    places = (summed([(start, 1), *own]) for start, own in zip(starts, moves, strict=True))
    adds = "1" if matmul.adds else " || ".join(f"i{k}" for k, axis in enumerate(axes) if axis.c == 0) or "0"
    headers = [f"for (ptrdiff_t i{k} = 0; i{k} < {size(axis)}; i{k}++) {{" for k, axis in enumerate(axes)]
    return [*headers, call.format(*places, adds), *"}" * len(axes)]


def row_by_row(matmul: Matmul, parameters: Parameters) -> list[str]:
    """A kernel's body, for a product in which each row picks an operand."""
    starts = []
    for x in matmul.left, matmul.right, matmul.target:
        corner = parameters.address(x.restrided(lambda _: ()), writes=x is matmul.target)
        starts.append(summed([(corner, 1), ("", parameters.offset(x))]))
    calls = matmul_lines(matmul, None, "", parameters.tiles, starts, None)
    return ["for (ptrdiff_t r = 0; r < n; r++) {", *calls, "}"]


def _follows(outer: _Axis, inner: _Axis) -> bool:
    """Whether one step along the outer axis goes as far as the whole inner one."""
    return not inner.of_rows and outer[1:4] == tuple(inner.size * step for step in inner[1:4])


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    runs = list(axes)
    while pair := next(
        ((a, b) for (a, x), (b, y) in permutations(enumerate(runs), 2) if _follows(x, y)), None
    ):
        outer, inner = (runs[k] for k in pair)
        runs[pair[1]] = inner._replace(size=outer.size * inner.size, of_rows=outer.of_rows)
        del runs[pair[0]]
    return runs
