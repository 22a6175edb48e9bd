"""Checks that a tensor program is well formed. A failure is a bug in the compiler, never in a model."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from emlpc.ir import functions, polynomials
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.sizes import Size, Symbol, known, per_row, symbols
from emlpc.ir.tensors import DType, Tensor

Shape = tuple[Size, ...]


def verify_program(program: Program) -> None:
    """Every tensor is made once, after its inputs, and has the shape and dtype that its op gives it."""
    made: set[Tensor] = set()
    for statement in program.statements:
        y = statement.tensor
        assert y not in made, f"{y} is made twice"
        assert made.issuperset(y.inputs), f"{y} is made before an input"
        verify_tensor(y)
        if isinstance(y.op, t.Parameter):
            assert y.shape == program.graph.weights[y.op.name].shape, f"{y} has not its weight's shape"
        made.add(y)
    for name, y in program.outputs.items():
        assert y in made, f"the output `{name}` is never made"
        columns = program.graph.columns(program.graph.outputs[name])
        assert y.shape[-1] == columns, f"the output `{name}` has the wrong size"


def verify_tensor(y: Tensor) -> None:
    if isinstance(y.op, polynomials.Polynomial):
        assert polynomials.is_well_formed(y.op, y), f"{y} does not fit its inputs"
        return
    shapes = [x.shape for x in y.inputs]
    assert _has_its_shape(y, shapes), f"{y} cannot come from the shapes {shapes}"
    assert _has_its_dtype(y), f"{y} cannot come from {[x.dtype for x in y.inputs]}"


def _has_its_dtype(y: Tensor) -> bool:
    dtypes = [x.dtype for x in y.inputs]
    if isinstance(y.op, t.Gather | t.Segment) and dtypes.pop() is not DType.INDEX:
        return False
    if y.value is not None:
        return (y.value.dtype.kind == "i") == (y.dtype is DType.INDEX)
    if y.op == t.Map("floor"):  # it alone can make an index of a real number
        return dtypes == [DType.REAL]
    moves_indices = y.op.is_view or isinstance(y.op, t.Argument)
    return all(dtype is y.dtype for dtype in dtypes) and (y.dtype is DType.REAL or moves_indices)


def _has_its_shape(y: Tensor, xs: Sequence[Shape]) -> bool:
    shape = y.shape
    match y.op:
        case t.Argument() | t.Noise():
            return not xs
        case t.Parameter():
            return not xs and not symbols(shape)
        case t.Constant(data):
            return not xs and shape == data.array.shape
        case t.Blank():
            return not xs and len(shape) == 1 and isinstance(shape[0], Symbol)
        case t.Eye():
            return not xs and shape == (known(shape[0]),) * 2
        case t.Reshape():
            return _between_symbols(shape) == _between_symbols(xs[0])
        case t.Transpose(axes):
            return sorted(axes) == list(range(len(xs[0]))) and shape == tuple(xs[0][k] for k in axes)
        case t.Broadcast():
            return symbols(shape) == symbols(xs[0]) and _broadcasts(xs[0], shape)
        case t.Reduce(_, axes):
            return max(axes) < len(xs[0]) and shape == tuple(n for k, n in enumerate(xs[0]) if k not in axes)
        case t.Slice(axis, start, stop):
            return 0 <= start <= stop <= known(xs[0][axis]) and shape == _with(xs[0], axis, stop - start)
        case t.Pad(axis, before, after):
            return shape == _with(xs[0], axis, before + known(xs[0][axis]) + after)
        case t.Concat(axis):
            size = sum(known(x[axis]) for x in xs)
            return all(shape == _with(x, axis, size) for x in xs)
        case t.Gather(axis):
            return shape == _with(xs[0], axis, *xs[1]) and _within(y.inputs[1], xs[0][axis])
        case t.Segment(_, axis):
            return xs[0] == _with(shape, axis, *xs[1]) and _within(y.inputs[1], shape[axis])
        case t.Add() | t.Multiply() | t.Select():
            ranked = [x for x in xs if x]
            reached = all(any(x[k] == size for x in ranked) for k, size in enumerate(shape))
            count = 4 if isinstance(y.op, t.Select) else 2
            return len(xs) == count and all(_broadcasts(x, shape) for x in ranked) and reached
        case t.Map(function):
            return xs == [shape] and function in {*functions.FUNCTIONS, *functions.FAMILIES}
        case t.Scale() | t.Variable():
            return xs == [shape]
        case t.Einsum(spec):
            return _fits(spec, [*xs, shape])
        case t.Coupling(coefficients, spec, order):
            own, *others = t.letters(spec)
            once = all("".join(others).count(letter) == 1 for letter in own)
            complete = set(order) == set("".join(others))
            return once and complete and _fits(spec, [coefficients.array.shape, *xs, shape])
        case t.Convolve():
            return xs[0][-1] == xs[1][-2] and shape == (*xs[0][:-1], xs[1][-1])
        case t.Correlate(windows, margins):
            first = len(shape) - 1 - len(margins)
            counts = enumerate(map(known, shape[first:-1]))
            cells = (windows[k].span(count) - 2 * margins[k] for k, count in counts)
            *places, ins, outs = xs[1]
            kernel_fits = places == [window.support for window in windows] and outs == shape[-1]
            return kernel_fits and min(margins) >= 0 and xs[0] == (*shape[:first], *cells, ins)
    assert_never(y.op)


def _with(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _between_symbols(shape: Shape) -> list[object]:
    """Each symbol with the entries outside it, and then all entries: a reshape keeps these."""
    outside = [(size, per_row(shape[:k])) for k, size in enumerate(shape) if isinstance(size, Symbol)]
    return [*outside, per_row(shape)]


def _broadcasts(x: Shape, shape: Shape) -> bool:
    return len(x) == len(shape) and all(own in (1, size) for own, size in zip(x, shape, strict=True))


def _within(index: Tensor, size: Size) -> bool:
    return index.value is None or bool(((index.value >= 0) & (index.value < known(size))).all())


def _fits(spec: str, shapes: Iterable[Shape]) -> bool:
    """Each letter has one size, stands in at least two places, and once in each."""
    sizes: dict[str, Size] = {}
    for letters, shape in zip(t.letters(spec), shapes, strict=True):
        if not len(letters) == len(set(letters)) == len(shape):
            return False
        if any(sizes.setdefault(letter, size) != size for letter, size in zip(letters, shape, strict=True)):
            return False
    return all(spec.count(letter) >= 2 for letter in sizes)
