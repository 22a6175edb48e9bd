"""examples/mace.emlp in mace-torch. Its settings are `eager`, `script` and, for a calculator, `compile`."""

from collections.abc import Sequence

import numpy as np
import torch
from ase import Atoms
from mace import data, modules, tools  # before e3nn, which otherwise cannot load its constants
from mace.calculators import MACECalculator
from mace.tools import torch_geometric

# isort: split
from e3nn import o3
from e3nn.util import jit

from benchmarks.structures import CUTOFF, LEARNING_RATE, Call, measure


def network(numbers: list[int], setting: str, width: int = 32) -> torch.nn.Module:
    torch.manual_seed(0)
    model = modules.ScaleShiftMACE(
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
        r_max=CUTOFF,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticResidualInteractionBlock,
        num_interactions=2,
        num_elements=len(numbers),
        hidden_irreps=o3.Irreps(f"{width}x0e + {width}x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(len(numbers)),
        avg_num_neighbors=20.0,
        atomic_numbers=numbers,
        correlation=3,
        gate=torch.nn.functional.silu,
        radial_MLP=[64, 64, 64],
    )
    return jit.compile(model) if setting == "script" else model


def training_step(frames: Sequence[Atoms], setting: str) -> Call:
    return step_of(network(sorted(set(frames[0].numbers.tolist())), setting), frames)


def step_of(model: torch.nn.Module, frames: Sequence[Atoms]) -> Call:
    table, cutoff = tools.AtomicNumberTable(model.atomic_numbers.tolist()), float(model.r_max)
    graphs = [data.AtomicData.from_config(data.config_from_atoms(frame), table, cutoff) for frame in frames]
    batch = torch_geometric.Batch.from_data_list(graphs)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        found = model(batch.to_dict(), training=True)
        (found["energy"].square().mean() + found["forces"].square().mean()).backward()
        optimiser.step()

    return step


def calculator(atoms: Atoms, setting: str, width: int = 32) -> MACECalculator:
    model = network(sorted(set(atoms.numbers.tolist())), setting, width)
    mode = "default" if setting == "compile" else None
    return MACECalculator(models=model, default_dtype="float32", compile_mode=mode)


if __name__ == "__main__":
    measure(training_step, calculator)
