"""A model with the values of some of its `let`s as further outputs.

A model keeps only the blocks that its outputs need, but it keeps its source. That is compiled again with
these values, and given the saved table of weights and the saved bases, as in `resize.py`. A part of a value
that no output reads has no weights in that table, and is 0.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from emlpc import pipeline
from emlpc.checkpoint.agreement import same_blocks, same_function
from emlpc.checkpoint.resize import released_expansions
from emlpc.checkpoint.transplant import transplant
from emlpc.ir import blocks
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.learned import weight_names
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import first_weights
from emlpc.ir.typed import Place, PortType, TypedGraph
from emlpc.layers.interface import model_output
from emlpc.layers.losses import given_to
from emlpc.passes.freeze import with_table
from emlpc.passes.inputs import unread_inputs, with_optional
from emlpc.passes.losses import apart_from_ports
from emlpc.passes.prune import prune
from emlpc.passes.reach import Reach
from emlpc.passes.set_usage import with_outputs
from emlpc.passes.source_units import NoSourceValue, in_source_units
from emlpc.passes.split import split


def hidden_names(typed: TypedGraph) -> list[str]:
    """Return the `let`s that have a value outside training."""
    return [name for name, node in typed.hidden.items() if not given_to(node)]


def with_hidden(
    saved: BlockGraph, scalers: Mapping[str, Scaler], typed: TypedGraph, outputs: Sequence[str]
) -> BlockGraph:
    """Return the graph of these outputs and `let`s. An input that none of them reads becomes optional.

    Raises `ValueError` for a value that the saved weights do not give.
    """
    own = [name for name in saved.outputs if name in typed.outputs]  # an earlier call may have added others
    saved, names = with_outputs(saved, own), [name for name in outputs if name not in own]
    for expansions in nullcontext(), released_expansions():
        with expansions:
            today = with_outputs(pipeline.analyse(typed).blocks, own)
            if _agrees(saved, today):
                graph = transplant(saved, _extended(typed, today, names))[0]
                break
    else:
        raise ValueError(f"this emlpc compiles {saved.name}'s source to another model than the one saved")

    known = {name for block in saved.blocks for name in weight_names(block)}
    for name in names:
        needed = with_outputs(graph, [name]).blocks
        if graph.outputs[name].size and all(block.op == blocks.Linear(()) for block in needed):
            raise ValueError(f"`{name}` is always 0: weights that reach no output or loss are dropped")
        if not known.issuperset(weight for block in needed for weight in weight_names(block)):
            raise ValueError(f"`{name}` needs weights whose outputs were cut away: ask the whole model")
    try:
        graph = with_outputs(in_source_units(graph, scalers, names), outputs)
    except NoSourceValue as error:
        message = f"`{error}` was trained on shifted data, so no other use of it has the data's units"
        raise ValueError(f"{message}: make that value an `output`, and train again") from None
    inputs = {name: replace(x, untrained=saved.inputs[name].untrained) for name, x in graph.inputs.items()}
    graph = replace(graph, inputs=inputs, losses=())
    return with_optional(graph, [name for name in unread_inputs(graph) if not inputs[name].labels])


def _agrees(saved: BlockGraph, today: BlockGraph) -> bool:
    """Whether today's blocks, given the saved bases, compute what the saved ones do."""
    shapes = [{name: weight.shape for name, weight in graph.weights.items()} for graph in (saved, today)]
    return shapes[0] == shapes[1] and (
        same_blocks(saved, today)
        or same_function(saved, transplant(saved, today)[0], first_weights(saved.weights, 0))
    )


def _extended(typed: TypedGraph, today: BlockGraph, names: Sequence[str]) -> BlockGraph:
    """Return today's graph with these values too. Like losses, they read ports in the data's units."""
    outputs = dict(typed.outputs)
    for name in names:
        x = typed.hidden[name]
        outputs[name] = model_output(Place(name, x.place.span), x, PortType(x.rep, x.per, x.point))
    whole = split(replace(typed, outputs=outputs, losses=(*typed.losses, *names))).graph
    whole = with_table(with_outputs(whole, [*today.outputs, *names]), today.weights)
    return apart_from_ports(prune(Reach(whole, typed.group.tolerance))[0])
