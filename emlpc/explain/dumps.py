"""Each stage's graph as text, one node to a line. The format is not stable."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

import numpy as np

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.typed import TypedGraph


def typed_lines(graph: TypedGraph) -> Iterator[str]:
    numbers = {node: k for k, node in enumerate(graph.nodes)}
    for node, k in numbers.items():
        reads = "".join(f" %{numbers[source]}" for source in node.inputs)
        yield f"%{k} = {brief(node.op)}{reads} : {node.rep}  # {node.place.name}"


def block_lines(graph: BlockGraph) -> Iterator[str]:
    yield from (f"weight {name} = {brief(weight)}" for name, weight in graph.weights.items())
    numbers = {block: k for k, block in enumerate(graph.blocks)}
    for block, k in numbers.items():
        reads = "".join(f" %{numbers[source]}" for source in block.inputs)
        shape = block.shape.copies, *block.shape.sites, block.shape.fibre
        yield f"%{k} = {brief(block.op)}{reads} : {shape}  # {graph.layers[block.layer].name} {block.rep}"
    for name, results in graph.results.items():
        kind = "loss" if name in graph.losses else "output"
        yield f"{kind} {name} =" + "".join(f" %{numbers[block]}" for block in results)


def tensor_lines(program: Program) -> Iterator[str]:
    numbers = {s.tensor: k for k, s in enumerate((*program.on_weights, *program.on_data))}
    for title, statements in ("the weights alone", program.on_weights), ("the data", program.on_data):
        yield f"# Work on {title}"
        for tensor in (statement.tensor for statement in statements):
            reads = "".join(f" %{numbers[source]}" for source in tensor.inputs)
            shape = ", ".join(map(str, tensor.shape))
            yield f"%{numbers[tensor]} = {brief(tensor.op)}{reads} : {tensor.dtype.value}({shape})"
    yield from (f"output {name} = %{numbers[y]}" for name, y in program.outputs.items())


def brief(value: object) -> str:
    """Spell a value as `repr` does, but with arrays as their shapes."""
    if isinstance(value, np.ndarray) or hasattr(value, "toarray"):
        return f"array{np.shape(value)}"  # type: ignore[call-overload]
    if isinstance(value, tuple):
        return f"[{', '.join(map(brief, value))}]"
    if is_dataclass(value) and type(value).__str__ is object.__str__:
        parts = ", ".join(f"{part.name}={brief(getattr(value, part.name))}" for part in fields(value))
        return f"{type(value).__name__}({parts})" if parts else type(value).__name__
    return str(value)
