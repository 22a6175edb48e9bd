"""Starting a bias at the data's mean, where that mean cannot be taken out by a scaler.

With `var = exp(logvar)`, a shift of `logvar` would break the identity, so its bias must hold the mean itself.
Adam moves a weight by about the learning rate in a step, and would spend much of a run getting there.
Initial weights are harmless whatever they are, so this needs no proof.
"""

from collections.abc import Collection
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Block, Linear, Slot
from emlpc.ir.learned import bias_names
from emlpc.model import Model
from emlpc.passes.offsets import bias_responses
from emlpc.training.data import count_rows
from emlpc.training.fields import Arrays
from emlpc.training.scalers.least_squares import bias_changes, masks_of


def initial_biases(model: Model, data: Arrays, logits: Collection[str]) -> dict[str, Array]:
    """What to add to some biases of scalars, from the data in the network's units."""
    graph = model.network.graph
    proved = bias_responses(graph)
    usable = {}
    for bias, responses in bias_responses(graph, only_effect=False).items():
        if bias not in proved and graph.weights[bias].shape[1] == 1 and not masks_of(responses):
            usable[bias] = responses
    targets = {name: values for name, values in data.items() if name not in logits}
    changes = bias_changes(model, usable, targets, np.arange(count_rows(data)))
    added = {}
    for block in graph.blocks:
        for bias in changes.keys() & bias_names(block):
            if block.shape.fibre == 1 and (element := _constant_element(block, bias)):
                added[bias] = changes[bias].reshape(graph.weights[bias].shape) / element
    return added


def _constant_element(block: Block, bias: str) -> float:
    """The number that the bias's one basis element adds on every site; 0 if the sites differ."""
    assert isinstance(block.op, Linear)
    [term] = (t for t in block.op.terms if isinstance(t.mixing, Slot) and t.mixing.weight == bias)
    factors = [factor.dense() for factor in term.basis]
    return prod(float(factor.flat[0]) if np.ptp(factor) == 0 else 0.0 for factor in factors)
