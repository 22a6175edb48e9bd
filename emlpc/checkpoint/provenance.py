"""Noticing weights that have been parted from their scalers.

Weights are a plain dict of arrays, and the scalers that they were trained with stay in the model that
`fit` or `load` returned. The same source without those scalers would take the weights, and give wrong
results. So the process remembers a fingerprint of such weights, which survives copies, casts and
`jax.jit`. A dict that a user stores by other means than a checkpoint is not known to another process.
"""

from collections import defaultdict
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler

Mark = Mapping[str, bytes]  # for each port, a digest of what training added to it, or b"" if it added nothing

# For each table of weights, by its names: the marks with which each fingerprint has come.
_SEEN: defaultdict[tuple[str, ...], dict[bytes, list[Mark]]] = defaultdict(dict)
_START = 8  # a fingerprint has so many entries of each weight
_WRONG = (
    "these weights were trained with scalers that this {} lacks, so its results would be wrong; "
    "use the model that `fit` or `load` returned with them: `model, params = emlpc.fit(...)`"
)


def mark_of(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> Mark:
    mark = dict.fromkeys([*graph.inputs, *graph.outputs], b"")
    mark |= {name: repr(port.untrained).encode() for name, port in graph.inputs.items() if port.untrained}
    for name, scaler in scalers.items():
        arrays = scaler.shift, scaler.scale, *scaler.offsets.values()
        mark[name] = sha256(b"".join(values.tobytes() for values in arrays)).digest()
    return mark


def remember(graph: BlockGraph, mark: Mark, weights: Mapping[str, Any]) -> None:
    if graph.weights:
        marks = _SEEN[*graph.weights].setdefault(_fingerprint(graph, weights), [])
        marks += [mark] * (mark not in marks)


def remember_as_drawn(graph: BlockGraph, weights: Mapping[str, Any]) -> None:
    """Note that these weights were never trained, and may serve any scalers, unless they are known."""
    if graph.weights:
        _SEEN[*graph.weights].setdefault(_fingerprint(graph, weights), [{}])


def has_strangers(graph: BlockGraph, mark: Mark) -> bool:
    """Whether any weights are known that would fit this graph, and belong with other scalers."""
    return bool(_strangers(graph, mark))


def require_own(graph: BlockGraph, mark: Mark, weights: Mapping[str, Any]) -> None:
    known = _SEEN.get((*graph.weights,))
    if known and not _belongs(mark, known.get(_fingerprint(graph, weights), [mark])):
        raise ValueError(_WRONG.format(graph.name))


def guarded(graph: BlockGraph, mark: Mark, weights: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weights, after `require_own`. If JAX traces them, they are checked when the traced code runs."""
    try:
        require_own(graph, mark, weights)
    except KeyError:  # `apply` names the missing weight
        pass
    except TypeError:  # a traced weight has no value yet
        from emlpc.backends.jax.guards import refusing

        first, starts = next(iter(graph.weights)), [weights[name].ravel()[:_START] for name in graph.weights]
        return {
            **weights,
            first: refusing(weights[first], starts, _strangers(graph, mark), _WRONG.format(graph.name)),
        }
    return weights


def _strangers(graph: BlockGraph, mark: Mark) -> list[bytes]:
    return [x for x, marks in _SEEN.get((*graph.weights,), {}).items() if not _belongs(mark, marks)]


def _belongs(mark: Mark, marks: list[Mark]) -> bool:
    """Weights that have come without any scalers may be a first draw, which serves every model."""
    return any(
        not any(other.values()) or all(other.get(name, b"") == own for name, own in mark.items())
        for other in marks
    )


def _fingerprint(graph: BlockGraph, weights: Mapping[str, Any]) -> bytes:
    with np.errstate(over="ignore"):
        starts = [np.asarray(weights[name]).flat[:_START].astype(np.float32) for name in graph.weights]
    return np.concatenate(starts).tobytes()
