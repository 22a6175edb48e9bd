"""Starting a bias at the data's mean, where that mean cannot be taken out by a scaler.

With `var = exp(logvar)`, a shift of `logvar` would break the identity, so its bias must hold the mean itself.
Adam moves a weight by about the learning rate in a step, and would spend much of a run getting there.
Initial weights are harmless whatever they are, so this needs no proof.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Block, Linear, Slot
from emlpc.ir.learned import bias_names
from emlpc.model import Model
from emlpc.training.scalers.old.least_squares import bias_changes, varying_multipliers
from emlpc.training.scalers.old.observed import Observed
from emlpc.training.scalers.old.offsets import bias_responses


def initial_biases(model: Model, data: Mapping[str, Observed]) -> dict[str, Array]:
    """What to add to some biases of scalars, from the data in the network's units."""
    graph = model.network.graph
    proved = bias_responses(graph)
    usable = {}
    for bias, responses in bias_responses(graph, only_effect=False).items():
        is_plain = graph.weights[bias].shape[1] == 1 and not varying_multipliers(responses.values())
        if bias not in proved and is_plain:
            usable[bias] = responses
    targets = {name: data[name] for name, port in graph.outputs.items() if name in data and not port.point}
    changes = bias_changes(model, usable, targets)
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
