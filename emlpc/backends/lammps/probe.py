"""The checks that need numbers: whether LAMMPS's forces and stress would be the model's own."""

import numpy as np
from numpy.linalg import norm

from emlpc.backends.c.lowering import gradients_by_key
from emlpc.backends.interface import interface_of
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.backends.target import Build
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.sets import Listed, Plain
from emlpc.ir.sizes import Symbol
from emlpc.lower.program import Lowering
from emlpc.samples.joining import arrays_of, samples_of
from emlpc.samples.records import matching

_PROBE_ATOMS = 6


def output_for(graph: BlockGraph, key: str) -> str | None:
    """Return the output that ASE would take for this property."""
    return next(iter(matching(key, graph.outputs)), None)


def probe(build: Build, energy: LocalEnergy, cutoffs: set[float]) -> bool:
    """Whether turning the atoms changes the energy. Forces that are not its gradient are refused.

    Both are tried on small random clusters, one for each cutoff.
    """
    output, interface, rng = energy.output, interface_of(build.graph), np.random.default_rng(0)
    counts = {name: _PROBE_ATOMS * isinstance(one, Plain) for name, one in interface.sets.items()}
    sample = {name: np.zeros((0, 2), int) for name, one in interface.sets.items() if isinstance(one, Listed)}
    sample |= {f"{name}_count": np.array(count) for name, count in counts.items() if count}
    for name, port in interface.inputs.items():
        shape = (counts[port.per], port.size) if port.per else (port.size,)
        labels = [x for x in port.labels or () if x not in build.graph.inputs[name].untrained]
        if name not in energy.defaults:
            sample[name] = rng.choice(np.array(labels, object), shape) if labels else np.zeros(shape)
    clusters = [sample | {energy.position: rng.uniform(0, x, (_PROBE_ATOMS, 3))} for x in sorted(cutoffs)]
    arrays = arrays_of(interface, samples_of(interface, clusters))

    outputs, forces = build.program(Lowering()).outputs, output_for(build.graph, "forces")
    by_position = gradients_by_key(outputs[output], {energy.position: (Symbol(energy.atoms), 3)})
    wanted = [by_position[energy.position], outputs[forces or output]]
    machine = Interpreter(build.weights, arrays)
    machine.run(in_order(wanted))
    gradient, own = (machine.values[y] for y in wanted)
    if forces and (own.shape != gradient.shape or norm(own + gradient) > 1e-6 * norm(gradient)):
        hint = f"to use the gradient in their place, build with `--outputs {output}`"
        refuse(f"`{forces}` is not `-grad({output}, {energy.position})`", hint)
    torques = np.cross(arrays[energy.position], gradient)
    return bool(norm(torques.sum(0)) > 1e-5 * norm(torques))
