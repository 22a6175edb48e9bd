"""Bringing an output to its data by its last layers, where no scaler can.

With `y = tanh(linear(h, Scalar))` and data of 0.5 ± 0.0001, the bias must come to 0.549, and the weights to
about 0.0001. An optimiser moves each by about the learning rate in a step, and would never settle there.
So the bias starts where it gives the data's mean, and the layer is trained as `gain * linear(h, Scalar)`.
Neither changes what the model can express, so they need no proof, and are found by trial on a few samples.
A resumed run finds its gains again, so the trials' samples and random weights must stay as they are.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.data.units import Units
from emlpc.ir import tensors
from emlpc.ir.blocks import Block, BlockGraph, Linear, Slot, Term
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.learned import bias_names, weight_names
from emlpc.ir.signature import Signature, first_weights
from emlpc.lower.program import lower
from emlpc.model import Model
from emlpc.passes.prune import rewrite
from emlpc.passes.units import with_block_outputs
from emlpc.samples.joining import arrays_of
from emlpc.training.scalers.corrections import linear
from emlpc.training.scalers.observed import activations, observe, rms

_MOST_SAMPLES, _MOST_NUMBERS = 256, 2**21  # of a trial, in all its blocks
_MOST_UNKNOWNS = 64  # with more, all the numbers of a bias move together
_OCTAVES = 100  # gains lie within 2 to this power of 1
_NEAR = 3  # octaves; an optimiser makes up for so small a gain


def last_layers(graph: BlockGraph, output: str) -> list[Block]:
    """The learned blocks that reach an output through no other."""
    reached = set(graph.results[output])
    for block in reversed(graph.blocks):
        if block in reached and not weight_names(block):
            reached.update(block.inputs)
    return [block for block in graph.blocks if block in reached and weight_names(block)]


def with_gains(graph: BlockGraph, gains: Mapping[str, float]) -> BlockGraph:
    """The graph in which each of these weights counts for so many times its value."""

    def change(_: Block, block: Block) -> Block:
        if not isinstance(block.op, Linear) or gains.keys().isdisjoint(weight_names(block)):
            return block
        parts = defaultdict[float, list[tuple[Term, Block]]](list)
        for term, x in zip(block.op.terms, block.inputs, strict=True):
            parts[gains.get(term.mixing.weight, 1.0) if isinstance(term.mixing, Slot) else 1.0] += [(term, x)]
        terms = [(Term(gain), linear(own, block.shape, block.layer)) for gain, own in parts.items()]
        return linear(terms, block.shape, block.layer)

    return rewrite(graph, change) if gains else graph


class Trials:
    """An output on a few samples, in the network's units, for any weights of its last `layers`.

    `weights` holds those. They begin at 0, and the layers before them have random weights.
    """

    def __init__(self, model: Model, data: Dataset, output: str, layers: list[Block]) -> None:
        model = model.only(output)
        graph, units = model.network.graph, Units(model)
        numbers, signature = activations(graph, data), Signature(units.interface)
        rows = np.flatnonzero(data.known(output))
        data = data.subset(rows[:: 1 + int(len(rows) * max(1 / _MOST_SAMPLES, numbers / _MOST_NUMBERS))])
        samples = units.to_network(data.take(np.arange(data.size)), "float64")[0]
        self._data = samples.columns[output]
        self._size = np.concatenate([one.terms for one in observe(model, data, [output])])[:, None]
        if (written := graph.outputs[output].units) is not None:
            self._size = self._size * np.resize(written, self._data.shape[1])

        inner = {f"layer {k}": block for k, block in enumerate(layers)}
        outputs = lower(with_block_outputs(graph, inner)).outputs
        drawn = first_weights({k: replace(w, scale=w.scale or 1.0) for k, w in graph.weights.items()}, 0)
        arrays = arrays_of(units.interface, samples.only(samples.columns.keys() & signature.given.keys()))
        self._machine = Interpreter(drawn, arrays, float, signature.sizes(arrays))
        self._machine.run(in_order(outputs.values()))
        self._rms = rms(np.concatenate([self._machine.values[outputs[name]].ravel() for name in inner]))

        self.weights = {name: 0 * drawn[name] for block in layers for name in weight_names(block)}
        self.biases = [name for name in self.weights if any(name in bias_names(block) for block in layers)]
        self._drawn, self._output = drawn, outputs[output]
        needed = in_order([self._output])
        tail = downstream(needed, lambda y: isinstance(y.op, tensors.Parameter) and y.op.name in self.weights)
        self._tail = [y for y in needed if y in tail]

    def errors(self, changes: Mapping[str, Array]) -> Array:
        """The output's errors with these added to `weights`, in the units of `observed.per_term`."""
        self._machine.weights = {name: x + changes.get(name, 0) for name, x in self.weights.items()}
        self._machine.run(self._tail)
        return ((self._machine.values[self._output] - self._data) / self._size)[~np.isnan(self._data)]

    def fit_biases(self) -> dict[str, Array]:
        """Set the biases among `weights` to fit the data best, and give them."""
        from scipy.optimize import least_squares

        apart = sum(self.weights[name].size for name in self.biases) <= _MOST_UNKNOWNS
        shapes = [self.weights[name].shape if apart else (1,) for name in self.biases]
        ends, size = np.cumsum([*map(np.prod, shapes)], dtype=int), rms(self._data / self._size) or 1.0

        def changes(x: Array) -> dict[str, Array]:
            return dict(zip(self.biases, map(np.reshape, np.split(x, ends[:-1]), shapes), strict=True))

        if self.biases and np.isfinite(self.errors({})).all():
            with np.errstate(all="ignore"):
                x = least_squares(
                    lambda x: self.errors(changes(x)) / size, np.zeros(ends[-1]), max_nfev=100
                ).x
            self.weights |= {name: self.weights[name] + change for name, change in changes(x).items()}
        return {name: self.weights[name] for name in self.biases}

    def error(self) -> float:
        return rms(self.errors({}))

    def reach(self, octave: float = _OCTAVES) -> float:
        """How far the output moves if the layers gain random weights, of 2 to this power times their size."""
        errors, moves = self.errors({}), []
        with np.errstate(all="ignore"):
            for size in 2.0**octave, -(2.0**octave):  # a `relu` may hide either
                moves.append(rms(self.errors({k: size * self._drawn[k] for k in self.weights}) - errors))
        return float(np.max(moves)) if np.isfinite(moves).all() else np.inf

    def gain(self, spread: float) -> float:
        """The size of the layers' results at which the output varies so much, or 1 if that is near or none.

        It is a power of 2, so that weights are multiplied by it exactly.
        """
        from scipy.optimize import brentq

        def excess(octave: float) -> float:  # half as far, which a function that saturates may still reach
            return float(np.log2(np.clip(2 * self.reach(octave - 1) / spread, 2.0**-_OCTAVES, 2.0**_OCTAVES)))

        try:
            octave = round(brentq(excess, -_OCTAVES, _OCTAVES, xtol=0.5) + np.log2(self._rms))
        except ValueError:  # the excess has one sign throughout
            return 1.0
        return 2.0**octave if abs(octave) > _NEAR else 1.0
