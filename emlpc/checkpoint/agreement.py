"""Whether two block graphs with one table of weights compute the same function."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint import format2
from emlpc.checkpoint.contents import Weights
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.interpreter import interpret
from emlpc.lower.program import lower

Function = Callable[[Weights, Array], Array]

_TRIALS, _ROWS, _NUDGES = 8, 8, 2
_TOLERANCE = 1e-9
_NUDGE = 1e-15  # a few roundings


def same_blocks(first: BlockGraph, second: BlockGraph) -> bool:
    """Whether they would be stored alike, but for the weights' initial scales. Nothing is run."""
    stored = [format2.write(replace(graph, weights={}), "Graph")[0] for graph in (first, second)]
    return stored[0] == stored[1]


def same_function(first: BlockGraph, second: BlockGraph, weights: Weights) -> bool:
    """Whether their outputs agree near these weights, on random inputs, in float64.

    Each output coordinate is judged on its own scale, so an error in a small one is seen beside a large one.
    One that cancels to zero has no scale, and is allowed the rounding noise that nudged inputs show in it.
    """
    if same_blocks(first, second):
        return True
    sizes = [list(map(g.columns, (*g.inputs.values(), *g.outputs.values()))) for g in (first, second)]
    if sizes[0] != sizes[1]:
        return False

    rng = np.random.default_rng(0)
    # No weight is left at zero, where its basis would not show.
    moved = {}
    for name, value in weights.items():
        spread = np.abs(value).mean() or first.weights[name].scale or 1.0
        moved[name] = value + 0.1 * spread * rng.normal(size=value.shape)

    functions = _function(first), _function(second)
    seen = []
    for x in _inputs(rng, sum(map(first.columns, first.inputs.values()))):
        (wanted, wanted_noise), (found, found_noise) = (_with_noise(f, moved, x, rng) for f in functions)
        finite = np.isfinite(wanted)  # elsewhere the saved function has no value to keep
        if not np.isfinite(found[finite]).all():
            return False
        error = _largest(np.where(finite, wanted, 0) - np.where(finite, found, 0))
        if (error > _TOLERANCE * _largest(wanted) + 10 * (wanted_noise + found_noise)).any():
            return False
        seen.append(finite.any(axis=0))
    return bool(np.any(seen, axis=0).all())


def _with_noise(
    function: Function, weights: Weights, x: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The outputs (rows, coordinates), and how far each coordinate moves when all arguments are nudged."""

    def nudged(values: Array) -> Array:
        return values * (1 + _NUDGE * rng.normal(size=values.shape))

    y = function(weights, x)
    nearby = [function({name: nudged(w) for name, w in weights.items()}, nudged(x)) for _ in range(_NUDGES)]
    with np.errstate(invalid="ignore"):
        return y, _largest(np.concatenate([other - y for other in nearby]))


def _largest(values: Array) -> Array:
    """The largest finite magnitude in each column."""
    return np.where(np.isfinite(values), np.abs(values), 0).max(axis=0)


def _inputs(rng: np.random.Generator, size: int) -> Array:
    """(trials, rows, size). Trial 0 is normal, and trial 1 positive, for models that take logarithms.

    The others each zero half the coordinates, so that one in large units cannot drown the rest.
    """
    x = rng.normal(size=(_TRIALS, _ROWS, size))
    x[1] = np.abs(x[1])
    x[2:] *= rng.random((_TRIALS - 2, 1, size)) < 0.5
    return x


def _function(graph: BlockGraph) -> Function:
    """From all the inputs side by side to all the outputs, in NumPy, so that `build` needs no JAX."""
    program = lower(graph)
    ends = np.cumsum([graph.columns(port) for port in graph.inputs.values()])

    def apply(weights: Weights, x: Array) -> Array:
        arguments = dict(zip(graph.inputs, np.split(x, ends, axis=1), strict=False))
        for name, port in graph.inputs.items():
            if port.labels:  # the largest of its columns picks each label
                arguments[name] = arguments[name].reshape(len(x), -1, port.size).argmax(-1)
        outputs = interpret(program, weights, arguments or {"rows": x})  # with no inputs, x counts the rows
        return np.concatenate(list(outputs.values()), axis=1)

    return apply
