"""Starting a bias at the data's mean, where that mean cannot be taken out by a scaler.

With `var = exp(logvar)`, a shift of `logvar` would break the identity, so its bias must hold the mean itself.
Adam moves a weight by about the learning rate in a step, and would spend much of a run getting there.
Initial weights are harmless whatever they are, so this needs no proof.
"""

from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir.blocks import Block, Linear, Slot
from emlpc.ir.scalers import Composition
from emlpc.model import Model
from emlpc.passes.offsets import bias_anchors
from emlpc.samples.scaling import to_network
from emlpc.training.scalers.least_squares import offset_space, solved
from emlpc.training.scalers.observed import observe, real_ports


def initial_biases(model: Model, data: Dataset) -> dict[str, Array]:
    """What to add to some biases of scalars."""
    graph, scalers = model.network.graph, model.network.scalers
    proved, usable = {anchor.name for anchor in bias_anchors(graph)}, []
    for anchor in bias_anchors(graph, only_effect=False):
        is_scalar = graph.weights[anchor.name].shape[1] == anchor.block.shape.fibre == 1
        is_constant = all({*response} == {Composition()} for response in anchor.moves.values())
        if anchor.name not in proved and is_scalar and is_constant:
            usable.append(anchor)
    space = offset_space(model, usable)
    moved = {name for name, _ in space.maps if name in data.targets and not graph.outputs[name].point}
    observed = observe(model, data, [name for name in real_ports(graph, data) if name in moved])
    scaled = (x._replace(values=to_network(graph, scalers, x.name, x.values, x.samples)) for x in observed)
    changes, added = solved(space, scaled)[0], {}
    for anchor, basis, own in zip(space.anchors, space.bases, space.unknowns, strict=True):
        if changes[own].any() and (element := _constant_element(anchor.block, anchor.name)):
            added[anchor.name] = changes[own].reshape(graph.weights[anchor.name].shape) * basis / element
    return added


def _constant_element(block: Block, bias: str) -> float:
    """The number that the bias's one basis element adds on every site; 0 if the sites differ."""
    assert isinstance(block.op, Linear)
    [term] = (t for t in block.op.terms if isinstance(t.mixing, Slot) and t.mixing.weight == bias)
    factors = [factor.dense() for factor in term.basis]
    return prod(float(factor.flat[0]) if np.ptp(factor) == 0 else 0.0 for factor in factors)
