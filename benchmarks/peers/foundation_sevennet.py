"""SevenNet's own calculator, and checkpoints of it with random weights."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import sevenn
import torch
from ase import Atoms
from sevenn import _keys as keys
from sevenn._const import DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG
from sevenn.atom_graph_data import AtomGraphData
from sevenn.calculator import SevenNetCalculator
from sevenn.model_build import build_E3_equivariant_model
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import chemical_species_preprocess, pretrained_name_to_path

from benchmarks.structures import LEARNING_RATE, Call, measure


def make(path: str, pretrained: str = "", **settings: Any) -> None:
    """Copy a checkpoint that comes with the package, or build one from its default settings and these."""
    if pretrained:
        with open(pretrained_name_to_path(pretrained), "rb") as source, open(path, "wb") as copy:
            copy.write(source.read())
        return
    torch.manual_seed(0)
    config = deepcopy(DEFAULT_E3_EQUIVARIANT_MODEL_CONFIG) | chemical_species_preprocess([], universal=True)
    config |= {
        "version": sevenn.__version__,
        "shift": -1.0,
        "scale": 2.0,
        "conv_denominator": 8.0,
        **settings,
    }
    state = build_E3_equivariant_model(config).state_dict()
    for name, values in state.items():  # biases, shifts and the like start alike
        values += 0.1 * torch.randn_like(values) * name.endswith(("bias", "shift", "scale", "coeffs"))
        if "onehot" in name or "fc_tensor_product" in name:  # or the forces would be too small to compare
            values *= 10
    torch.save({"model_state_dict": state, "config": config}, path)


def calculator(path: str, head: str | None = None) -> SevenNetCalculator:
    return SevenNetCalculator(path, device="cpu", modal=head)


def training_step(frames: Sequence[Atoms], path: str) -> Call:
    own, [atoms] = calculator(path), frames
    model, graph = own.model.train(), unlabeled_atoms_to_graph(atoms, own.cutoff, with_shift=False)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        found = model(AtomGraphData.from_numpy_dict(graph))
        (found[keys.PRED_TOTAL_ENERGY].square() + found[keys.PRED_FORCE].square().mean()).backward()
        optimiser.step()

    return step


if __name__ == "__main__":
    measure(training_step, lambda _, path: calculator(path))
