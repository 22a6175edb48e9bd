"""Ordering the tensors, so that each comes after its inputs and equal ones are computed once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from emlpc.ir import tensors as t
from emlpc.ir.tensors import Tensor
from emlpc.lower import build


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
