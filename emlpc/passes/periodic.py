"""The check that no result depends on the periodic image at which an element happens to be stored."""

from emlpc.diagnostics import Code, CompileError, Diagnostic
from emlpc.ir.typed import Elements, Node, TypedGraph
from emlpc.layers.arithmetic import Combination
from emlpc.layers.derivatives import Grad
from emlpc.layers.interface import Concat
from emlpc.layers.pointwise import Pointwise
from emlpc.layers.select import Select
from emlpc.layers.sets import AtEnd, Offsets
from emlpc.layers.slices import Slice
from emlpc.layers.stress import Virial


def require_periodic(graph: TypedGraph) -> None:
    """Positions that have a cell may only be searched, differentiated by, or moved to give new ones."""
    # Each value that stands for such positions, with the set whose cell they have.
    periodic: dict[Node, Elements] = {}
    for edges in graph.set_names:
        if edges.offsets and len(edges.offsets[0].inputs) > 1:
            periodic.setdefault(edges.offsets[0].inputs[0], edges)
    errors = {}
    for node in graph.nodes:
        read = [x for x in node.inputs if x in periodic]
        # In a virial, the cell's term makes up for the image.
        if not read or isinstance(node.op, Offsets | Virial | Grad):
            continue
        if _is_position_again(node, read):
            periodic[node] = periodic[read[0]]
            continue
        message = "this computes with positions that have a cell"
        label = "the result would change when an atom is moved to another of its periodic images"
        hint = (
            f"use `offsets({periodic[read[0]]})`, which is taken to the right image; "
            "if the data holds whole molecules, read their unwrapped positions as an input of their own"
        )
        place = node.place
        errors[place.span] = Diagnostic(Code.PERIODIC, message, place.span, label, hint, place.calls)
    if errors:
        raise CompileError(errors.values())


def _is_position_again(node: Node, read: list[Node]) -> bool:
    if isinstance(node.op, Combination):
        return len(read) == 1 and node.op.coefficients[node.inputs.index(read[0])] == 1
    return isinstance(node.op, AtEnd | Concat | Slice | Select) or node.op == Pointwise("stop_gradient")
