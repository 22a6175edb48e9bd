"""Carrying weights and scalers over to the same model with other parameters, such as a larger S(n).

The stored source is compiled again, by a compiler that may since have come to choose other bases, or to
expand a layer into other blocks. So there are three graphs:

    saved      the checkpoint's own
    then       today's compiler, with the saved parameters
    now        today's compiler, with the new parameters

`then` and `now` must weigh the same spaces, or the weights depend on a parameter that changed.
Both are given the saved bases. `then` must then compute what `saved` does, which is tested, and not assumed.
"""

from collections.abc import Mapping

import numpy as np

from emlpc import pipeline
from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.checkpoint.agreement import same_blocks, same_function
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.transplant import transplant
from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault
from emlpc.elaborate import elaborate_origin
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import Node, Origin, TypedGraph
from emlpc.passes.offsets import bias_responses, changes_fit, offset_of

Defines = Mapping[str, object]


def resized_graph(saved: Checkpoint, defines: Defines, now: BlockGraph) -> BlockGraph:
    """`now`, which was compiled with `defines`, changed so that the saved weights keep their meaning."""
    then = pipeline.analyse(_elaborate_without(saved.origin, defines, *defines)).blocks
    if problem := _other_shape(then, now):
        raise _misfit(problem)
    if same_blocks(then, now):  # the parameters change nothing
        return saved.graph
    now, unmatched = transplant(then, now)
    if unmatched:
        raise _misfit(min(unmatched))

    if problem := _other_shape(saved.graph, then):
        raise _outdated(problem)
    then, unmatched_then = transplant(saved.graph, then)
    now, unmatched_now = transplant(saved.graph, now)
    if unmatched_then != unmatched_now:
        raise _outdated(min(unmatched_then ^ unmatched_now))
    if not same_function(saved.graph, then, saved.weights):
        raise _outdated("at the saved size, its outputs would change")
    return now


def _elaborate_without(origin: Origin, defines: Defines, *names: str) -> TypedGraph:
    """The model with these parameters as they were saved, and the others as `defines` has them.

    A group or rep from Python that had no source text was saved as a call of `error`, and cannot go back.
    """
    restored = {name for name in names if not origin.defines.get(name, "").startswith("error(")}
    return elaborate_origin(origin, {name: value for name, value in defines.items() if name not in restored})


def _other_shape(old: BlockGraph, new: BlockGraph) -> str | None:
    for name in {**old.weights, **new.weights}:
        was, now = (graph.weights[name].shape if name in graph.weights else "absent" for graph in (old, new))
        if was != now:
            return f"`{name}` was {was} and would be {now}"
    return None


def _misfit(problem: str) -> Fault:
    hint = "only sizes that the weights do not depend on can change: "
    hint += "n in S(n), a lattice, or a grid under `support`"
    return Fault(Code.CHECKPOINT, f"the weights do not fit the model with these parameters: {problem}", hint)


def _outdated(problem: str) -> Fault:
    message = f"this emlpc compiles the checkpoint's source to another model than the one saved: {problem}"
    hint = "load it without parameters, which gives what it always gave; or train it again at the new size"
    return Fault(Code.CHECKPOINT, message, hint)


def parameter_warnings(origin: Origin, defines: Defines, typed: TypedGraph) -> list[Diagnostic]:
    """One for each parameter that changes what the weights compute, and is no size.

    `typed` is the model with `defines`. Each parameter in turn is put back, to see what it changed.
    """
    found = []
    for name in defines:
        try:
            without = _elaborate_without(origin, defines, name)
            if _sizes(without) != _sizes(typed):
                continue
            if same_blocks(pipeline.analyse(without).blocks, pipeline.analyse(typed).blocks):
                continue
        except CompileError:  # the types tie it to another parameter, as they do two sizes that must agree
            continue
        message = f"`{name}` is not a size: changing it makes the saved weights compute another function"
        was = f"`{name}={origin.defines[name]}`" if name in origin.defines else f"the default `{name}`"
        hint = f"they were saved with {was}; leave it out, or train again from this checkpoint"
        found.append(Diagnostic(Code.CHANGED_PARAMETER, message, typed.span, hint=hint))
    return found


def _sizes(typed: TypedGraph) -> list[int]:
    ports = [*typed.inputs.values(), *typed.outputs.values()]
    sizes = [factor.size for factor in typed.group.factors] + [node.rep.size for node in ports]
    # An output's lattice may follow from an input's and a stride, which is no size.
    return sizes + (_lattice_sizes(typed.inputs) or _lattice_sizes(typed.outputs))


def _lattice_sizes(ports: Mapping[str, Node]) -> list[int]:
    definitions = (node.per.definition for node in ports.values() if node.per)
    return [size for one in definitions if isinstance(one, Lattice) for size in one.sizes]


def resized_scalers(checkpoint: Checkpoint, graph: BlockGraph, reps: Mapping[str, Rep]) -> dict[str, Scaler]:
    """A scaler is the same on all sites, so the first site's values serve for any number.

    An offset that stands for a change of biases is worked out again: that of a `sum` grows with the sites.
    """
    saved = {**checkpoint.inputs, **checkpoint.outputs}

    def spread(name: str, values: Array) -> Array:
        if not values.ndim:
            return values
        old, new = (list(rep.kind_positions().values()) for rep in (saved[name], reps[name]))
        if [(len(p), p.shape[-1], p.ndim) for p in old] != [(len(p), p.shape[-1], p.ndim) for p in new]:
            raise _misfit(f"`{name}` was `{saved[name]}` and would be `{reps[name]}`")
        result = np.empty(reps[name].size)
        for source, target in zip(old, new, strict=True):
            result[target] = values[source[:, *[slice(1)] * (source.ndim - 2)]]
        return result

    responses = bias_responses(graph)
    scalers = {}
    for name, scaler in checkpoint.scalers.items():
        shift = spread(name, scaler.shift)
        slopes: dict[str, Array] = {}
        if scaler.biases:
            if not changes_fit(graph, name, responses, scaler.biases):
                raise _misfit(f"the offset of `{name}` would no longer be one of a bias")
            shift, slopes = offset_of(graph, name, responses, scaler.biases)
        scalers[name] = Scaler(shift, spread(name, scaler.scale), slopes, scaler.biases)
    return scalers
