"""Standardising the fixed features that a model computes before its first weights, such as `exp(-norm(x))`.

Scalers cannot reach them, and they are often a large constant plus a small signal, on which Adam crawls.
So the optimiser works in other coordinates for the linear layers that read them: W = gain · W′, and a bias
that cancels W's response to the features' mean. The model and its checkpoint keep the plain weights.

A checkpoint's run is stored in these coordinates, and `--resume` works them out again from the data.
So which layers get them, and the rows and random weights that measure them, must stay as they are.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.data.units import Units
from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.learned import Wiring, bias_names, depends_on_weights, weight_names
from emlpc.ir.signature import Signature, first_weights
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.lower.program import lower
from emlpc.lower.reverse import gradients
from emlpc.model import Model
from emlpc.passes.units import with_block_outputs
from emlpc.samples.columns import Samples
from emlpc.samples.joining import arrays_of
from emlpc.training.scalers.observed import activations, rms
from emlpc.training.scalers.outer_layers import PASSING
from emlpc.training.update import argument, key

_MOST_ROWS, _MOST_NUMBERS = 256, 2**24  # from which the features' moments are estimated
_MOST_SET_NUMBERS = 2**21  # with sets, where a sample has many rows
_MOST_BIASES = 64  # basis elements of one bias
_LEAST_SPREAD = 1e-4  # of the features' size; less may be rounding


class Change(NamedTuple):
    """A change of coordinates for one weight.

    `response` is (copies in, basis elements, the bias's basis elements).
    """

    gain: float
    bias: str | None = None
    response: Array | None = None


def change_arguments(changes: Mapping[str, Change]) -> dict[str, Array]:
    """The changes' arrays, which depend on the data. As arguments, they leave the compiled code the same."""
    gains = {key(f"gain/{name}"): np.array(change.gain) for name, change in changes.items()}
    return gains | {key(f"response/{name}"): x for name, (_, _, x) in changes.items() if x is not None}


def model_tensors(changes: Mapping[str, Change], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The model's weights, from those in the optimiser's coordinates and the `change_arguments`."""
    plain = {**own} | {name: build.multiply(own[name], argument(f"gain/{name}")) for name in changes}
    for name, (_, bias, response) in changes.items():
        if bias and response is not None:
            moved = build.einsum("ieb,ieo->bo", argument(f"response/{name}", *response.shape), plain[name])
            plain[bias] = build.add(plain[bias], build.scale(build.reshape(moved, plain[bias].shape), -1))
    return plain


def to_model(changes: Mapping[str, Change], own: Weights) -> dict[str, Array]:
    """`model_tensors`, on arrays."""
    plain = model_tensors(changes, {name: Tensor(t.Parameter(name), (), x.shape) for name, x in own.items()})
    machine = Interpreter(own, change_arguments(changes), next(iter(own.values())).dtype)
    machine.run(in_order(plain.values()))
    return {name: machine.values[y] for name, y in plain.items()}


def from_model(changes: Mapping[str, Change], weights: Weights) -> dict[str, Array]:
    """The inverse of `to_model`."""
    own = dict(weights)
    for name, (gain, bias, response) in changes.items():
        own[name] = weights[name] / gain
        if bias and response is not None:
            own[bias] = own[bias] + np.tensordot(response, weights[name], ((0, 1), (0, 1)))
    return own


def standardising(model: Model, data: Dataset, dtype: str, frozen: Collection[str] = ()) -> dict[str, Change]:
    """Return changes, of weights that are not `frozen`, under which each layer has mean 0 and RMS 1."""
    graph = model.network.graph
    wiring = Wiring(graph)
    layers = {f"layer{k}": block for k, block in enumerate(_feature_readers(wiring))}
    if not layers:
        return {}
    probe = _Probe(model, layers, data, dtype)
    changes: dict[str, Change] = {}
    for name, block in layers.items():
        y = probe.values(name)
        if not (y.size and np.isfinite(y).all()):  # the first loss will report what is not finite
            continue
        bias = wiring.invariant_bias(block)
        centred, derivatives = y, []
        if bias and bias not in frozen and graph.weights[bias].shape[1] <= _MOST_BIASES:
            vectors = probe.bias_vectors(name, bias)
            duals = np.linalg.pinv(vectors).T
            centred = y - y.mean(0) @ duals.T @ vectors
            derivatives = [probe.gradient_of_mean(name, dual) for dual in duals]
        spread, size = rms(centred), rms(y)
        if not (np.isfinite(size) and spread > _LEAST_SPREAD * size):
            continue
        for weight in weight_names(block):
            if weight in bias_names(block) or weight in frozen:
                continue
            responses = [derivative[weight][:, :, 0] for derivative in derivatives]
            if responses:
                changes[weight] = Change(1 / spread, bias, np.stack(responses, -1))
            else:
                changes[weight] = Change(1 / spread)
    return changes


def _feature_readers(wiring: Wiring) -> Iterator[Block]:
    """The linear blocks that have no weights before them, and read more than the inputs as they are."""
    graph = wiring.graph
    applications = Counter(layer.name for layer in graph.layers)  # more than one under `shared`
    varying = downstream(graph.blocks, lambda block: isinstance(block.op, blocks.Read))
    computed = downstream(
        graph.blocks, lambda block: block in varying and not isinstance(block.op, (blocks.Read, *PASSING))
    )
    learned = depends_on_weights(graph)
    for block in graph.blocks:
        is_first = weight_names(block) and learned.isdisjoint(block.inputs)
        is_unshared = is_first and applications[graph.layers[block.layer].name] == 1
        if is_unshared and wiring.has_own_weights(block, *block.inputs) and computed & set(block.inputs):
            yield block


class _Probe:
    """The front of a model, cut off after some layers, at fixed random weights and on some of the data."""

    def __init__(self, model: Model, layers: Mapping[str, Block], data: Dataset, dtype: str) -> None:
        graph = model.network.graph
        used = {name for block in layers.values() for name in weight_names(block)}
        weights = {name: weight for name, weight in graph.weights.items() if name in used}
        front = with_block_outputs(replace(graph, outputs={}, results={}, weights=weights), layers)
        units = Units(model)
        sets = units.interface.sets
        affordable = (_MOST_SET_NUMBERS if sets else _MOST_NUMBERS) // max(activations(front, data), 1)
        rows = np.linspace(0, data.size - 1, min(_MOST_ROWS, 2 + int(affordable), data.size)).astype(int)
        self._interface, self._signature = units.interface, Signature(units.interface)
        samples = data.take(rows)
        samples, _ = units.to_network(
            samples.only(samples.columns.keys() & self._signature.given.keys()), dtype
        )
        self._largest = samples.take(np.argmax(sum(map(samples.counts, [None, *sets])), keepdims=True))
        self._layers, self._outputs, self._dtype = layers, lower(front).outputs, dtype
        self._weights = first_weights(front.weights, 0, dtype)
        self._machine = self._machine_of(self._weights, samples)

    def values(self, layer: str) -> Array:
        """(rows, copies, the size of a copy). Each time of a trajectory is a row."""
        return self._by_copy(layer, _computed(self._machine, self._outputs[layer])).astype(float)

    def bias_vectors(self, layer: str, bias: str) -> Array:
        """(basis elements, the size of a copy): what each element of a bias adds, alike to every copy."""
        vectors = []
        for element in range(self._weights[bias].shape[1]):
            weights = _zeros(self._weights)
            weights[bias][:, element] = 1
            y = _computed(self._machine_of(weights, self._largest), self._outputs[layer])
            vectors.append(self._by_copy(layer, y)[0, 0])
        return np.array(vectors, float)

    def gradient_of_mean(self, layer: str, dual: Array) -> Mapping[str, Array]:
        """The gradient of the mean of `dual` · the layer's first copy, which is linear in the weights."""
        y = self._outputs[layer]
        cotangent = np.zeros((1, known(y.shape[1])))
        self._by_copy(layer, cotangent)[:, 0] = dual / len(self.values(layer))
        weights = {x: x.op.name for x in in_order([y]) if isinstance(x.op, t.Parameter)}
        derivatives = gradients(build.multiply(y, build.constant(cotangent)), list(weights))
        found = _zeros(self._weights)
        for name, derivative in zip(weights.values(), derivatives, strict=True):
            found[name] += _computed(self._machine, derivative)
        return found

    def _machine_of(self, weights: Weights, samples: Samples) -> Interpreter:
        arrays = arrays_of(self._interface, samples)
        arrays |= {name: x.reshape(-1, x.shape[-1]) for name, x in samples.columns.items() if x.ndim > 2}
        return Interpreter(weights, arrays, self._dtype, self._signature.sizes(arrays))

    def _by_copy(self, layer: str, y: Array) -> Array:
        shape = self._layers[layer].shape
        return y.reshape(-1, shape.copies, shape.size // shape.copies)


def _computed(machine: Interpreter, y: Tensor) -> Array:
    machine.run(x for x in in_order([y]) if x not in machine.values)
    return machine.values[y]


def _zeros(like: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.zeros(value.shape, value.dtype) for name, value in like.items()}
