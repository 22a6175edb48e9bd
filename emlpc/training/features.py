"""Standardising the fixed features that a model computes before its first weights, such as `exp(-norm(x))`.

Scalers cannot reach them, and they are often a large constant plus a small signal, on which Adam crawls.
So the optimiser works in other coordinates for the linear layers that read them: W = gain · W′, and a bias
that cancels W's response to the features' mean. The model and its checkpoint keep the plain weights.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir.blocks import Block, BlockGraph, Piece, Port
from emlpc.training.fields import Arrays
from emlpc.training.objective import unscaled
from emlpc.training.outer_layers import Edges
from emlpc.training.units import slots

_MOST_ROWS, _MOST_NUMBERS = 256, 2**24  # from which the features' moments are estimated
_MOST_BIASES = 64  # basis elements of one bias
_LEAST_SPREAD = 1e-4  # of the features' size; less may be rounding


class Change(NamedTuple):
    """Of one weight. `response` is (copies in, basis elements, the bias's basis elements)."""

    gain: float
    bias: str | None = None
    response: Array | None = None


def to_model(changes: Mapping[str, Change], params: Mapping[str, Any], xp: Any = np) -> dict[str, Any]:
    plain = {name: value * changes[name].gain if name in changes else value for name, value in params.items()}
    return _add_responses(changes, plain, -1, xp)


def from_model(changes: Mapping[str, Change], params: Weights) -> dict[str, Array]:
    centred = _add_responses(changes, dict(params), 1, np)
    return {name: value / changes[name].gain if name in changes else value for name, value in centred.items()}


def _add_responses(
    changes: Mapping[str, Change], params: dict[str, Any], sign: int, xp: Any
) -> dict[str, Any]:
    for name, (_, bias, response) in changes.items():
        if bias and response is not None:
            moved = xp.tensordot(response.astype(params[name].dtype), params[name], ((0, 1), (0, 1)))
            params[bias] = params[bias] + sign * moved
    return params


def standardising(graph: BlockGraph, inputs: Arrays, dtype: str) -> dict[str, Change]:
    """Changes under which each such layer starts with mean 0 and RMS 1 on these inputs."""
    layers = {f"layer{k}": block for k, block in enumerate(Edges(graph).feature_readers())}
    if not layers:
        return {}
    ports = {name: _whole(block) for name, block in layers.items()}
    front = replace(graph, outputs=ports, results={name: (block,) for name, block in layers.items()})
    used = {slot.weight for block in layers.values() for slot in slots(block)}
    front = replace(front, weights={name: weight for name, weight in graph.weights.items() if name in used})

    total = len(next(iter(inputs.values())))
    count = min(_MOST_ROWS, 2 + _MOST_NUMBERS // sum(block.shape.size for block in front.blocks), total)
    x = {name: inputs[name][np.linspace(0, total - 1, count).astype(int)] for name in graph.inputs}
    package = unscaled(front)
    start = {name: np.asarray(w) for name, w in package.init(jax.random.key(0), dtype).items()}
    pull_back = jax.jit(lambda x, cotangent: jax.vjp(lambda w: package.apply(w, x), start)[1](cotangent)[0])
    outputs = {name: np.asarray(y) for name, y in package.apply(start, x).items()}

    changes = {}
    for name, block in layers.items():
        own = list(dict.fromkeys(slot.weight for slot in slots(block)))
        bias = next((w for w in own if "/bias/" in w and not graph.weights[w].penalised), None)
        copies = block.shape.copies
        y = outputs[name].reshape(-1, copies, block.shape.size // copies).astype(float)  # rows, times too
        if not np.isfinite(y).all():  # the first loss will report it
            continue
        centred, gradients = y, []
        if bias and start[bias].shape[1] <= _MOST_BIASES:
            # The layer is linear in its weights, and treats all the copies of its result alike.
            spanned = []
            for element in np.eye(start[bias].shape[1], dtype=dtype):
                only = {**_zeros(start), bias: np.zeros_like(start[bias]) + element[:, None]}
                spanned.append(np.asarray(package.apply(only, x)[name]).reshape(y.shape)[0, 0])
            duals = np.linalg.pinv(np.array(spanned, float)).T
            centred = y - y.mean(0) @ duals.T @ spanned
            for dual in duals:
                cotangent = _zeros(outputs)
                cotangent[name].reshape(y.shape)[:, 0] = dual / len(y)
                gradients.append(pull_back(x, cotangent))
        spread, size = (float(np.sqrt(np.mean(part**2))) for part in (centred, y))
        if not (np.isfinite(size) and spread > _LEAST_SPREAD * size):
            continue
        for weight in (w for w in own if "/bias/" not in w):
            responses = [np.asarray(gradient[weight])[:, :, 0] for gradient in gradients]
            changes[weight] = (
                Change(1 / spread, bias, np.stack(responses, -1)) if responses else Change(1 / spread)
            )
    return changes


def _zeros(like: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.zeros(value.shape, value.dtype) for name, value in like.items()}


def _whole(block: Block) -> Port:
    dims = block.shape.copies, *block.shape.sites, block.shape.fibre
    return Port("", (Piece(0, dims, tuple(range(len(dims))), block.shape),))
