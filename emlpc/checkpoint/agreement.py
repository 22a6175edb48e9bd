"""Whether two block graphs with one table of weights compute the same function."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.checkpoint import format3
from emlpc.checkpoint.contents import Weights
from emlpc.ir import sets
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.interpreter import interpret
from emlpc.ir.scalers import with_all_labels
from emlpc.ir.signature import REAL
from emlpc.lower.program import lower
from emlpc.passes.losses import joined
from emlpc.samples.checking import checked_inputs
from emlpc.samples.interface import Interface
from emlpc.samples.joining import arrays_of
from emlpc.samples.searching import with_edges

Arrays = Mapping[str, Array]
Function = Callable[[Weights, Arrays], Array]

_TRIALS, _SAMPLES, _ELEMENTS, _NUDGES = 10, 6, 3, 2
_TOLERANCE = 1e-9
_NUDGE = 1e-15  # a few roundings


def same_blocks(first: BlockGraph, second: BlockGraph) -> bool:
    """Whether they would be stored alike, but for first weights and untrained labels. Nothing is run."""
    stored = [format3.write(replace(with_all_labels(g), weights={}), "Graph")[0] for g in (first, second)]
    return stored[0] == stored[1]


def same_function(
    first: BlockGraph,
    second: BlockGraph,
    weights: Weights,
    carried: Callable[[Weights], Weights] = dict,
    sources: Mapping[str, Array] | None = None,
) -> bool:
    """Whether their outputs agree near these weights, on random samples, in float64.

    Each output coordinate is judged on its own scale, so an error in a small one is seen beside a large one.
    One that cancels to zero has no scale, and is allowed the rounding noise that nudged inputs show in it.
    If the second has other labels, `carried` and `sources` are those of `relabel.py`.
    """
    if same_blocks(first, second):
        return True
    first, second = (joined(graph, {}, list(graph.outputs)).graph for graph in (first, second))
    interface, other = (interface_of(with_all_labels(graph)) for graph in (first, second))
    ports = [[(p.per, p.size) for p in (*x.inputs.values(), *x.outputs.values())] for x in (interface, other)]
    if ports[0] != ports[1] or first.sets != second.sets:
        return False

    rng = np.random.default_rng(0)
    # No weight is left at zero, where its basis would not show.
    moved = {}
    for name, value in weights.items():
        spread = np.abs(value).mean() or first.weights[name].scale or 1.0
        moved[name] = value + 0.1 * spread * rng.normal(size=value.shape)

    functions = _function(first, dict), _function(second, carried)
    seen = []
    for trial in range(_TRIALS):
        x = _batch(interface, trial, rng)
        staying = {k: rng.choice(np.flatnonzero(old >= 0), x[k].shape) for k, old in (sources or {}).items()}
        batches = {**x, **{k: old[staying[k]] for k, old in (sources or {}).items()}}, {**x, **staying}
        runs = [(f, moved, own) for f, own in zip(functions, batches, strict=True)]
        wanted, found = (f(*arguments) for f, *arguments in runs)
        finite = np.isfinite(wanted)  # elsewhere the saved function has no value to keep
        if not np.isfinite(found[finite]).all():
            return False
        error = _largest(np.where(finite, wanted, 0) - np.where(finite, found, 0))
        excess = error - _TOLERANCE * _largest(wanted)
        if (excess > 0).any() and (excess > 10 * sum(_noise(*run, rng) for run in runs)).any():
            return False
        seen.append(finite.any(axis=0))
    return bool(np.any(seen, axis=0).all())


def _noise(function: Function, weights: Weights, x: Arrays, rng: np.random.Generator) -> Array:
    """How far each coordinate of the outputs moves when all arguments are nudged."""

    def nudged(arrays: Arrays) -> Arrays:
        real = {name: values for name, values in arrays.items() if values.dtype.kind == "f"}
        return {**arrays, **{k: v * (1 + _NUDGE * rng.normal(size=v.shape)) for k, v in real.items()}}

    y = function(weights, x)
    nearby = [function(nudged(weights), nudged(x)) for _ in range(_NUDGES)]
    with np.errstate(invalid="ignore"):
        return _largest(np.concatenate([other - y for other in nearby]))


def _largest(values: Array) -> Array:
    """The largest finite magnitude in each column."""
    return np.where(np.isfinite(values), np.abs(values), 0).max(axis=0)


def _batch(interface: Interface, trial: int, rng: np.random.Generator) -> Arrays:
    """Trial 0 is normal, and trial 1 positive, for models that take logarithms.

    The others each zero half the inputs or half the coordinates, so that large units cannot drown the rest.
    """
    given, counts = {}, dict.fromkeys(interface.sets, np.full(_SAMPLES, _ELEMENTS))
    for k, (name, port) in enumerate(interface.inputs.items()):
        x = rng.normal(size=(_SAMPLES * (_ELEMENTS if port.per else 1), port.size))
        kept = (k >> trial // 4) % 2 == trial % 2 if trial < 6 else rng.random(port.size) < 0.5
        x = x if trial == 0 else np.abs(x) if trial == 1 else x * kept
        given[name] = rng.choice([*map(str, port.labels)], x.shape) if port.labels else x
    for name, one in interface.sets.items():
        if isinstance(one, sets.Listed):
            given[name] = rng.integers(_ELEMENTS, size=(_SAMPLES * _ELEMENTS, 2))
        if isinstance(one, sets.Neighbours):  # so close that there are edges, and periodic images
            given[one.position] = one.cutoff * rng.random(given[one.position].shape) / 2
            if one.cell:
                size = interface.inputs[one.position].size
                vectors = np.eye(interface.inputs[one.cell].size // size, size).ravel()
                given[one.cell] = one.cutoff * (vectors + 0.1 * rng.normal(size=given[one.cell].shape))
    unchecked = {name: port._replace(links=None) for name, port in interface.inputs.items()}
    interface = interface._replace(inputs=unchecked)  # any matrices serve as links here
    return arrays_of(interface, with_edges(interface, checked_inputs(interface, _SAMPLES, given, counts)))


def _function(graph: BlockGraph, carried: Callable[[Weights], Weights]) -> Function:
    """The graph as a function of all its outputs side by side, in NumPy, so that `build` needs no JAX."""
    program = lower(graph)

    def apply(weights: Weights, x: Arrays) -> Array:
        outputs = interpret(program, carried(weights), {REAL: np.ones(_SAMPLES), **x}).values()
        rows = max(1, *map(len, outputs))  # an output with fewer rows repeats them
        return np.concatenate([np.resize(y, (rows, y.shape[1])) for y in outputs], axis=1)

    return apply
