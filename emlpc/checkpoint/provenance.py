"""Noticing weights that have been parted from their scalers.

Weights are a plain dict of arrays, and the scalers that they were trained with stay in the model that `fit` or
`load` returned. The same source without those scalers would take the weights, and give wrong results.
So this process remembers a fingerprint of such weights, which survives copies and casts, with their scalers' mark.
"""

from collections import defaultdict
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler

# For each table of weights, by its names: the marks with which each fingerprint has come.
_SEEN: defaultdict[tuple[str, ...], dict[bytes, set[str]]] = defaultdict(dict)


def mark_of(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> str:
    """A digest of all that training adds to a source's model. It is empty if there is none."""
    untrained = [port.untrained for port in graph.inputs.values() if port.untrained]
    hashed = sha256(repr([untrained, [port.labels for port in graph.inputs.values()]]).encode())
    for _, scaler in sorted(scalers.items()):
        for values in scaler.shift, scaler.scale, *scaler.offsets.values():
            hashed.update(values.tobytes())
    return hashed.hexdigest() if scalers or untrained else ""


def remember(graph: BlockGraph, mark: str, weights: Mapping[str, Any]) -> None:
    if graph.weights:
        _SEEN[*graph.weights].setdefault(_fingerprint(graph, weights), set()).add(mark)


def has_strangers(graph: BlockGraph, mark: str) -> bool:
    """Whether any weights are known that would fit this graph, and belong with other scalers."""
    return any(mark not in marks for marks in _SEEN.get((*graph.weights,), {}).values())


def require_own(graph: BlockGraph, mark: str, weights: Mapping[str, Any]) -> None:
    known = _SEEN.get((*graph.weights,))
    if known and mark not in known.get(_fingerprint(graph, weights), [mark]):
        raise ValueError(
            f"these weights were trained with {'other scalers than' if mark else 'scalers that'} this "
            f"{graph.name} {'has' if mark else 'lacks'}, so its results would be wrong; use the model that "
            "`fit` or `load` returned with them, as in `model, params = emlpc.fit(model, data)`"
        )


def _fingerprint(graph: BlockGraph, weights: Mapping[str, Any]) -> bytes:
    with np.errstate(over="ignore"):
        starts = [np.asarray(weights[name]).flat[:8].astype(np.float32) for name in graph.weights]
    return sha256(np.concatenate(starts).tobytes()).digest()
