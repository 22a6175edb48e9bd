"""Carrying weights and scalers over to the same model with other parameters, such as a larger S(n).

The new graph is solved afresh, and a solver may since have come to choose another basis of a space.
So the checkpoint's own bases are put back wherever they span what the new ones do.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint
from emlpc.diagnostics import Code, Fault
from emlpc.ir import blocks
from emlpc.ir.bases import MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, BlockGraph, Scaler, Slot, Term
from emlpc.passes.prune import rewrite


def _misfit(problem: str) -> Fault:
    hint = "only sizes that the weights do not depend on can change: n in S(n), or a grid under `support`"
    return Fault(Code.CHECKPOINT, f"the weights do not fit the model with these parameters: {problem}", hint)


def with_saved_bases(new: BlockGraph, old: BlockGraph) -> BlockGraph:
    for name in {**old.weights, **new.weights}:
        was, now = (graph.weights[name].shape if name in graph.weights else "absent" for graph in (old, new))
        if was != now:
            raise _misfit(f"`{name}` was {was} and would be {now}")
    bases = {term.mixing: term.basis for term in _learned_terms(old)}
    tensors = {place: tensor for _, place, tensor in _tensors(old)}
    couplings = {}
    for block, place, tensor in _tensors(new):
        if place not in tensors or not _same_span(tensors[place], tensor):
            raise _misfit(f"the products of `{place[0]}` differ")
        couplings[block] = tensors[place]

    def saved(term: Term) -> Term:
        if not isinstance(term.mixing, Slot):
            return term
        basis = bases.get(term.mixing, ())
        factors = [_saved_factor(*pair) for pair in zip(basis, term.basis, strict=False)]
        if term.mixing not in bases or len(basis) != len(term.basis) or None in factors:
            raise _misfit(f"`{term.mixing.weight}` would weigh other maps")
        return replace(term, basis=tuple(factor for factor in factors if factor))

    def change(original: Block, block: Block) -> Block:
        if isinstance(block.op, blocks.Linear):
            return replace(block, op=blocks.Linear(tuple(map(saved, block.op.terms))))
        if isinstance(block.op, blocks.Couple) and original in couplings:
            return replace(block, op=replace(block.op, tensor=couplings[original]))
        return block

    return rewrite(new, change)


def _learned_terms(graph: BlockGraph) -> Iterator[Term]:
    for block in graph.blocks:
        if isinstance(block.op, blocks.Linear):
            yield from (term for term in block.op.terms if isinstance(term.mixing, Slot))


def _tensors(graph: BlockGraph) -> Iterator[tuple[Block, tuple[str, int], Array]]:
    """Each coupling tensor, with its layer's name and its number within the layer."""
    seen: Counter[int] = Counter()
    for block in graph.blocks:
        if isinstance(block.op, blocks.Couple) and block.op.tensor is not None:
            seen[block.layer] += 1
            yield block, (graph.layers[block.layer].name, seen[block.layer]), block.op.tensor


def _saved_factor(old: MapFactor, new: MapFactor) -> MapFactor | None:
    if (old.inputs, old.outputs, old.fibre) != (new.inputs, new.outputs, new.fibre):
        return None
    match old, new:
        case Partitions(), Partitions():
            return replace(old, size=new.size) if set(old.patterns) == set(new.patterns) else None
        case Stencil(), Stencil():
            fits = old.window == new.window and _saved_factor(old.kernel, new.kernel)
            return replace(old, grid=new.grid) if fits else None
        case (Partitions() | Stencil(), _) | (_, Partitions() | Stencil()):
            return None
        case Orbits(), Orbits() if np.array_equal(old.index, new.index):  # too many, perhaps, to write out
            return old if np.array_equal(old.values, new.values) else None
    return old if _same_span(old.dense(), new.dense()) else None


def _same_span(old: Array, new: Array) -> bool:
    if old.shape != new.shape:
        return False
    old, new = old.reshape(len(old), -1).T, new.reshape(len(new), -1).T
    return bool(np.abs(new @ np.linalg.lstsq(new, old)[0] - old).max() <= 1e-9 * np.abs(old).max())


def resized_scalers(checkpoint: Checkpoint, reps: Mapping[str, Rep]) -> dict[str, Scaler]:
    """A scaler is the same on all sites, so the first site's values serve for any number."""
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

    return {
        name: Scaler(spread(name, scaler.shift), spread(name, scaler.scale))
        for name, scaler in checkpoint.scalers.items()
    }
