"""examples/mace.emlp in mlip. A setting is the name of one of its symmetric contractions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from ase import Atoms
from mlip.data import ChemicalSystem, DatasetInfo
from mlip.graph import Graph
from mlip.graph.batching_helpers import batch_graphs, pad_with_graphs
from mlip.models import ForceField, Mace
from mlip.simulation.ase.mlip_ase_calculator import MLIPForceFieldASECalculator

from benchmarks.adam import adam_step
from benchmarks.structures import CUTOFF, LEARNING_RATE, Call, measure


def _force_field(atoms: Atoms, setting: str, width: int = 32) -> ForceField:
    config = Mace.Config(
        num_channels=width,
        node_symmetry=1,
        residual_connection_first_layer=True,
        symmetric_contraction_backend=setting,
    )
    energies = dict.fromkeys(atoms.numbers.tolist(), 0.0)
    info = DatasetInfo(atomic_energies_map=energies, graph_cutoff_angstrom=CUTOFF, avg_num_neighbors=20.0)
    return ForceField.from_mlip_network(Mace(config, info))


def objective(frames: Sequence[Atoms], setting: str, width: int = 32) -> tuple[Any, Any, Any]:
    """The loss, its weights and its batch."""
    graphs = [Graph.from_chemical_system(ChemicalSystem.from_ase_atoms(frame), CUTOFF) for frame in frames]
    joined = batch_graphs(graphs)
    batch = pad_with_graphs(joined, joined.n_node.sum() + 1, joined.n_edge.sum() + 1, len(frames) + 1)
    field = _force_field(frames[0], setting, width)

    def loss(params: Any, batch: Graph) -> Any:
        found = replace(field, params=params)(batch)
        return jnp.mean(found.energy[:-1] ** 2) + jnp.mean(found.forces[:-1] ** 2)

    return loss, field.params, batch


def training_step(frames: Sequence[Atoms], setting: str) -> Call:
    return adam_step(*objective(frames, setting), LEARNING_RATE)


def calculator(atoms: Atoms, setting: str) -> MLIPForceFieldASECalculator:
    return MLIPForceFieldASECalculator(atoms, 1.03, _force_field(atoms, setting))


if __name__ == "__main__":
    measure(training_step, calculator)
