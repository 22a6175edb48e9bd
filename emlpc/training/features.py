"""Standardising the fixed features that a model computes before its first weights, such as `exp(-norm(x))`.

Scalers cannot reach them, and they are often a large constant plus a small signal, on which Adam crawls.
So the optimiser works in other coordinates for the linear layers that read them: W = gain · W′, and a bias
that cancels W's response to the features' mean. The model and its checkpoint keep the plain weights.

A checkpoint's run is stored in these coordinates, and `--resume` works them out again from the data.
So which layers get them, and the rows and random weights that measure them, must stay as they are.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Piece, Port
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.learned import Wiring, bias_names, weight_names
from emlpc.ir.signature import first_weights
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.ir.typed import in_order
from emlpc.lower.program import lower
from emlpc.lower.reverse import gradients
from emlpc.training.fields import Arrays
from emlpc.training.scalers.outer_layers import PASSING
from emlpc.training.update import argument, key

_MOST_ROWS, _MOST_NUMBERS = 256, 2**24  # from which the features' moments are estimated
_MOST_BIASES = 64  # basis elements of one bias
_LEAST_SPREAD = 1e-4  # of the features' size; less may be rounding


class Change(NamedTuple):
    """Of one weight. `response` is (copies in, basis elements, the bias's basis elements)."""

    gain: float
    bias: str | None = None
    response: Array | None = None


def change_arguments(changes: Mapping[str, Change]) -> dict[str, Array]:
    """They depend on the data. As arguments, they leave the compiled code the same."""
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


def standardising(graph: BlockGraph, inputs: Arrays, dtype: str) -> dict[str, Change]:
    """Changes under which each such layer starts with mean 0 and RMS 1 on these inputs."""
    wiring = Wiring(graph)
    layers = {f"layer{k}": block for k, block in enumerate(_feature_readers(wiring))}
    if not layers:
        return {}
    probe = _Probe(graph, layers, inputs, dtype)
    changes: dict[str, Change] = {}
    for name, block in layers.items():
        y = probe.values(name)
        if not np.isfinite(y).all():  # the first loss will report it
            continue
        bias = wiring.invariant_bias(block)
        centred, slopes = y, []
        if bias and graph.weights[bias].shape[1] <= _MOST_BIASES:
            vectors = probe.bias_vectors(name, bias)
            duals = np.linalg.pinv(vectors).T
            centred = y - y.mean(0) @ duals.T @ vectors
            slopes = [probe.gradient_of_mean(name, dual) for dual in duals]
        spread, size = _rms(centred), _rms(y)
        if not (np.isfinite(size) and spread > _LEAST_SPREAD * size):
            continue
        for weight in weight_names(block):
            if weight in bias_names(block):
                continue
            responses = [slope[weight][:, :, 0] for slope in slopes]
            if responses:
                changes[weight] = Change(1 / spread, bias, np.stack(responses, -1))
            else:
                changes[weight] = Change(1 / spread)
    return changes


def _feature_readers(wiring: Wiring) -> Iterator[Block]:
    """The linear blocks that have no weights before them, and read more than the inputs as they are."""
    graph = wiring.graph
    applications = Counter(layer.name for layer in graph.layers)  # more than one under `shared`
    learned: set[Block] = set()
    computed: set[Block] = set()  # from the inputs, by more than passing them on
    constant: set[Block] = set()
    for block in graph.blocks:
        if isinstance(block.op, blocks.Read):
            continue
        if constant.issuperset(block.inputs):
            constant.add(block)
        elif not isinstance(block.op, PASSING) or not computed.isdisjoint(block.inputs):
            computed.add(block)
        if not learned.isdisjoint(block.inputs):
            learned.add(block)
        elif weight_names(block):
            learned.add(block)
            unshared = applications[graph.layers[block.layer].name] == 1
            if unshared and wiring.has_own_weights(block, *block.inputs) and computed & set(block.inputs):
                yield block


class _Probe:
    """The front of a model, cut off after some layers, at fixed random weights and on some of the data."""

    def __init__(self, graph: BlockGraph, layers: Mapping[str, Block], inputs: Arrays, dtype: str) -> None:
        used = {name for block in layers.values() for name in weight_names(block)}
        per = block_sets(graph)
        front = replace(
            graph,
            outputs={name: _whole(block, per[block]) for name, block in layers.items()},
            results={name: (block,) for name, block in layers.items()},
            weights={name: weight for name, weight in graph.weights.items() if name in used},
        )
        total = len(next(iter(inputs.values())))
        activations = sum(block.shape.size for block in front.blocks)
        count = min(_MOST_ROWS, 2 + _MOST_NUMBERS // activations, total)
        rows = np.linspace(0, total - 1, count).astype(int)
        program = lower(front)
        self._layers, self._outputs, self._dtype = layers, program.outputs, dtype
        self._x = {name: inputs[name][rows].reshape(-1, inputs[name].shape[-1]) for name in graph.inputs}
        self._weights = first_weights(front.weights, 0, dtype)
        self._machine = Interpreter(self._weights, self._x, dtype)

    def values(self, layer: str) -> Array:
        """(samples, copies, the size of a copy). Each time of a trajectory is a sample."""
        return self._by_copy(layer, _computed(self._machine, self._outputs[layer])).astype(float)

    def bias_vectors(self, layer: str, bias: str) -> Array:
        """(basis elements, the size of a copy): what each element of a bias adds, alike to every copy."""
        vectors, first_row = [], {name: x[:1] for name, x in self._x.items()}
        for element in range(self._weights[bias].shape[1]):
            weights = _zeros(self._weights)
            weights[bias][:, element] = 1
            y = _computed(Interpreter(weights, first_row, self._dtype), self._outputs[layer])
            vectors.append(self._by_copy(layer, y)[0, 0])
        return np.array(vectors, float)

    def gradient_of_mean(self, layer: str, dual: Array) -> Mapping[str, Array]:
        """By the weights, of the mean of `dual` · the layer's first copy, which is linear in them."""
        y = self._outputs[layer]
        cotangent = np.zeros((1, known(y.shape[1])))
        self._by_copy(layer, cotangent)[:, 0] = dual / len(self.values(layer))
        weights = {x: x.op.name for x in in_order([y]) if isinstance(x.op, t.Parameter)}
        slopes = gradients(build.multiply(y, build.constant(cotangent)), list(weights))
        found = _zeros(self._weights)
        for name, slope in zip(weights.values(), slopes, strict=True):
            found[name] += _computed(self._machine, slope)
        return found

    def _by_copy(self, layer: str, y: Array) -> Array:
        shape = self._layers[layer].shape
        return y.reshape(-1, shape.copies, shape.size // shape.copies)


def _computed(machine: Interpreter, y: Tensor) -> Array:
    machine.run(x for x in in_order([y]) if x not in machine.values)
    return machine.values[y]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _zeros(like: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.zeros(value.shape, value.dtype) for name, value in like.items()}


def _whole(block: Block, per: str | None) -> Port:
    dims = block.shape.copies, *block.shape.sites, block.shape.fibre
    return Port("", (Piece(0, dims, tuple(range(len(dims))), block.shape),), per=per)
