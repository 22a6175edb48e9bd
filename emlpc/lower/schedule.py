"""Ordering the tensors: equal ones are computed once, and a layer's products with one operand become one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from emlpc.lower import build
from emlpc.lower import tensor as t
from emlpc.lower.tensor import BATCH, Tensor


@dataclass(frozen=True)
class Statement:
    """A tensor and the layer that first needs it. `rep` is set if it is a block of that layer's result."""

    tensor: Tensor
    layer: int
    rep: str = ""


def schedule(
    marks: Sequence[Statement], outputs: Mapping[str, Tensor], replacements: Mapping[Tensor, Tensor]
) -> tuple[tuple[Statement, ...], dict[str, Tensor]]:
    """All that the outputs need, each after its inputs. `marks` are in order, and hold the outputs."""
    same: dict[Tensor, Tensor] = {}
    known: dict[object, Tensor] = {}
    statements: dict[Tensor, Statement] = {}
    for mark in marks:
        stack = [mark.tensor]
        while stack:
            node = stack[-1]
            sources = (replacements[node],) if node in replacements else node.inputs
            if waiting := [source for source in sources if source not in same]:
                stack += reversed(waiting)
            elif stack.pop() not in same:
                inputs = tuple(same[source] for source in sources)
                alias = node in replacements or isinstance(node.op, t.Variable)
                new = inputs[0] if alias else _rebuilt(node, inputs)
                same[node] = known.setdefault((new.op, new.inputs, new.shape), new)
                statements.setdefault(same[node], Statement(same[node], mark.layer))
        if mark.rep and not (found := statements[same[mark.tensor]]).rep:
            statements[found.tensor] = replace(found, rep=mark.rep)
    needed = {same[y] for y in outputs.values()}
    for node in reversed(statements):
        if node in needed:
            needed.update(node.inputs)
    kept = tuple(statement for node, statement in statements.items() if node in needed)
    return kept, {name: same[y] for name, y in outputs.items()}


def _rebuilt(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    """A reshape of a reshape skips it."""
    if node.op == t.Reshape() == inputs[0].op:
        return build.reshape(inputs[0], node.shape)
    return replace(node, inputs=inputs)


def merged_products(statements: Sequence[Statement]) -> dict[Tensor, Tensor]:
    """For each of several products of weights with one operand, a slice of one wider product."""
    groups: dict[tuple[int, Tensor, int], list[Tensor]] = {}
    for s in statements:
        if (axis := _mixed_axis(s.tensor)) is not None:
            groups.setdefault((s.layer, s.tensor.inputs[1], axis), []).append(s.tensor)
    return dict(pair for (_, x, axis), ys in groups.items() if len(ys) > 1 for pair in _merged(ys, x, axis))


def _mixed_axis(y: Tensor) -> int | None:
    """The axis of x, if y is a matrix or a vector of weights applied to its first or last."""
    if not isinstance(y.op, t.Einsum) or BATCH in y.inputs[0].shape or BATCH not in y.inputs[1].shape:
        return None
    weights, x, result = build.letters(y.op.spec)
    if weights[0] == x[0] and result == weights[1:] + x[1:]:
        return 0
    return len(x) - 1 if weights[0] == x[-1] and result == x[:-1] + weights[1:] else None


def _merged(ys: Sequence[Tensor], x: Tensor, axis: int) -> Iterator[tuple[Tensor, Tensor]]:
    assert isinstance(ys[0].op, t.Einsum)
    widths = [prod(y.inputs[0].shape[1:]) for y in ys]
    weights = [build.reshape(y.inputs[0], (x.shape[axis], n)) for y, n in zip(ys, widths, strict=True)]
    letters = build.letters(ys[0].op.spec)[1]
    summed, new = letters[axis], next(k for k in "oO" if k not in letters)
    spec = f"{summed}{new},{letters}->{letters.replace(summed, new)}"
    whole, start = build.einsum(spec, build.concat(weights, 1), x), 0
    for y, width in zip(ys, widths, strict=True):
        yield y, build.reshape(build.part(whole, axis, start, start + width), y.shape)
        start += width
