"""Carrying weights and scalers over to the same model with other parameters, such as a larger S(n).

The stored source is compiled again, by a compiler that may since have come to choose other bases, or to
expand a layer into other blocks. So there are three graphs:

    saved      the checkpoint's own
    then       today's compiler, with the saved parameters
    now        today's compiler, with the new parameters

`then` and `now` must weigh the same spaces, or the weights depend on a parameter that changed.
Both are given the saved bases. `then` must then compute what `saved` does, which is tested, and not assumed.
Parameters that change an input's labels are taken first, and by themselves: see `relabel.py`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from emlpc import pipeline
from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.checkpoint import relabel
from emlpc.checkpoint.agreement import same_blocks, same_function
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.transplant import transplant
from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault
from emlpc.elaborate import elaborate_origin
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import Node, Origin, TypedGraph
from emlpc.layers.op import AS_RELEASED
from emlpc.passes.offset_space import OffsetSpace, with_added
from emlpc.passes.offsets import weight_anchors
from emlpc.syntax.allowances import without_allowed

Defines = Mapping[str, object]


def with_parameters(saved: Checkpoint, defines: Defines) -> tuple[Checkpoint, tuple[Diagnostic, ...]]:
    """The checkpoint, without its run, as it is with these parameters; and the warnings."""
    typed = elaborate_origin(saved.origin, defines)
    analysis = pipeline.analyse(typed)
    without = {}  # each parameter in turn is put back, to see what it changed
    for name in defines:
        with suppress(CompileError):  # the types tie it to another parameter, as they do two sizes that agree
            without[name] = _elaborate_without(saved.origin, defines, name)
    labelling = [name for name, other in without.items() if _labels(other) != _labels(typed)]
    others = [name for name in defines if name not in labelling]
    changed = [
        _warning(saved.origin, k, typed) for k in others if k in without and _is_no_size(without[k], typed)
    ]

    if labelling:
        saved = _carried(saved, defines, labelling, others)
    if others:
        saved = _carried(saved, {name: defines[name] for name in others}, others, [], analysis.blocks)
    return saved, (*analysis.warnings, *without_allowed(changed))


def _carried(
    saved: Checkpoint, defines: Defines, changed: list[str], later: list[str], now: BlockGraph | None = None
) -> Checkpoint:
    """The checkpoint with the `changed` parameters, and the `later` ones as they were. `now` is its graph."""

    def attempt(now: BlockGraph | None) -> Checkpoint:
        typed = _elaborate_without(saved.origin, defines, *later)
        then = pipeline.analyse(_elaborate_without(saved.origin, defines, *changed, *later)).blocks
        result = _with_graph(saved, then, now or pipeline.analyse(typed).blocks)
        inputs, outputs = (
            {k: node.rep for k, node in side.items()} for side in (typed.inputs, typed.outputs)
        )
        scalers = _resized_scalers(saved, result, inputs | outputs)
        parts = result.graph, typed.origin, scalers, saved.time_step, result.shortest, result.weights
        return Checkpoint(typed.group, inputs, outputs, *parts)

    try:
        return attempt(now)
    except _Outdated:
        with released_expansions():
            return attempt(None)


@contextmanager
def released_expansions() -> Iterator[None]:
    """Within the block, products and norms expand as they did in the checkpoints of formats 1 and 2."""
    token = AS_RELEASED.set(True)
    try:
        yield
    finally:
        AS_RELEASED.reset(token)


def _with_graph(saved: Checkpoint, then: BlockGraph, now: BlockGraph) -> Checkpoint:
    """The checkpoint with the graph `now`, changed so that the saved weights keep their meaning."""
    sources = relabel.label_sources(then, now)
    relabelled = any(then.inputs[name].labels != now.inputs[name].labels for name in sources)
    if problem := _other_shape(then, now, relabelled):
        raise _misfit(problem)
    if same_blocks(then, now):  # the parameters change nothing
        return saved
    carried = relabel.weight_carrier(then, now, sources) if relabelled else dict
    now, unmatched = transplant(then, now)
    if unmatched:
        raise _misfit(min(unmatched))

    if problem := _other_shape(saved.graph, then):
        raise _Outdated(problem)
    then, unmatched_then = transplant(saved.graph, then)
    now, unmatched_now = transplant(saved.graph, now)
    if unmatched_then != unmatched_now:
        raise _Outdated(min(unmatched_then ^ unmatched_now))
    if not same_function(saved.graph, then, saved.weights):
        raise _Outdated("at the saved size, its outputs would change")
    some_stay = relabelled and all((indices >= 0).any() for indices in sources.values())
    if some_stay and not same_function(saved.graph, now, saved.weights, carried, sources):
        raise _misfit("its outputs would change for the labels that stay")
    graph = relabel.with_untrained(saved.graph, now, sources)
    return replace(relabel.with_tables(saved, sources), graph=graph, weights=carried(saved.weights))


def _elaborate_without(origin: Origin, defines: Defines, *names: str) -> TypedGraph:
    """The model with these parameters as they were saved, and the others as `defines` has them.

    A group or rep from Python that had no source text was saved as a call of `error`, and cannot go back.
    """
    restored = {name for name in names if not origin.defines.get(name, "").startswith("error(")}
    return elaborate_origin(origin, {name: value for name, value in defines.items() if name not in restored})


def _other_shape(old: BlockGraph, new: BlockGraph, any_rows: bool = False) -> str | None:
    for name in {**old.weights, **new.weights}:
        was, now = (graph.weights[name].shape if name in graph.weights else "absent" for graph in (old, new))
        if was[any_rows:] != now[any_rows:]:
            return f"`{name}` was {was} and would be {now}"
    return None


def _misfit(problem: str) -> Fault:
    hint = "only an input's labels can change, and sizes that the weights do not depend on: "
    hint += "n in S(n), a lattice, or a grid under `support`"
    return Fault(Code.CHECKPOINT, f"the weights do not fit the model with these parameters: {problem}", hint)


class _Outdated(Fault):
    def __init__(self, problem: str) -> None:
        message = "this emlpc compiles the checkpoint's source to another model than the one saved: "
        hint = "load it without parameters, which gives what it always gave; or train it at the new size"
        super().__init__(Code.CHECKPOINT, message + problem, hint)


def _warning(origin: Origin, name: str, typed: TypedGraph) -> Diagnostic:
    message = f"`{name}` is not a size: changing it makes the saved weights compute another function"
    was = f"`{name}={origin.defines[name]}`" if name in origin.defines else f"the default `{name}`"
    hint = f"they were saved with {was}; leave it out, or train again from this checkpoint"
    return Diagnostic(Code.CHANGED_PARAMETER, message, typed.span, hint=hint)


def _is_no_size(without: TypedGraph, typed: TypedGraph) -> bool:
    """Whether the two differ in what they compute, and in no size."""
    with suppress(CompileError):
        if _sizes(without) == _sizes(typed):
            return not same_blocks(pipeline.analyse(without).blocks, pipeline.analyse(typed).blocks)
    return False


def _labels(typed: TypedGraph) -> dict[str, object]:
    return {name: node.labels for name, node in typed.inputs.items()}


def _sizes(typed: TypedGraph) -> list[int]:
    ports = [*typed.inputs.values(), *typed.outputs.values()]
    sizes = [factor.size for factor in typed.group.factors] + [node.rep.size for node in ports]
    # An output's lattice may follow from an input's and a stride, which is no size.
    return sizes + (_lattice_sizes(typed.inputs) or _lattice_sizes(typed.outputs))


def _lattice_sizes(ports: Mapping[str, Node]) -> list[int]:
    definitions = (node.per.definition for node in ports.values() if node.per)
    return [size for one in definitions if isinstance(one, Lattice) for size in one.sizes]


def _resized_scalers(saved: Checkpoint, new: Checkpoint, reps: Mapping[str, Rep]) -> dict[str, Scaler]:
    """A scaler is the same on all sites, so the first site's values serve for any number.

    An offset stands for a constant at an anchor, so that of a `sum` grows with the sites. The least such
    constants are found from the offsets, and what they would add on the new sites is added.
    """
    old_reps = {**saved.inputs, **saved.outputs}

    def spread(name: str, values: Array) -> Array:
        if not values.ndim:
            return values
        old, now = (list(rep.kind_positions().values()) for rep in (old_reps[name], reps[name]))
        if [(len(p), p.shape[-1], p.ndim) for p in old] != [(len(p), p.shape[-1], p.ndim) for p in now]:
            raise _misfit(f"`{name}` was `{old_reps[name]}` and would be `{reps[name]}`")
        result = np.empty((*values.shape[:-1], reps[name].size))
        for source, target in zip(old, now, strict=True):
            result[..., target] = values[..., source[:, *[slice(1)] * (source.ndim - 2)]]
        return result

    scalers = {}
    for name, x in new.scalers.items():
        offsets = {composition: spread(name, table) for composition, table in x.offsets.items()}
        scalers[name] = Scaler(spread(name, x.shift), spread(name, x.scale), offsets, x.spread)
    if not scalers or any(new.graph.inputs[k].labels != x.labels for k, x in saved.graph.inputs.items()):
        return scalers
    before, after = _shared_offsets(saved.graph, new.graph)
    constants = before.constants(saved.scalers)
    growth = after.tables(constants)
    for table, values in before.tables(constants).items():
        growth[table] = growth.get(table, 0) - spread(table[0], values)
    return with_added(scalers, growth)


def _shared_offsets(*graphs: BlockGraph) -> list[OffsetSpace]:
    """Each graph's offsets, from the weights that are anchors in both."""
    named = [{(x.name, x.labels, x.block.shape.fibre): x for x in weight_anchors(g)} for g in graphs]
    keys = [key for key in named[0] if key in named[1]]
    bases = [sparse.eye_array(fibre) for *_, fibre in keys]
    return [OffsetSpace(g, [own[key] for key in keys], bases) for g, own in zip(graphs, named, strict=True)]
