"""MACE's own calculator, and models that are built as the published ones are, with random weights."""

import os
from collections.abc import Sequence
from typing import Any

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # e3nn 0.4.4 keeps its constants in a pickle

import numpy as np
import torch
from ase import Atoms
from e3nn import o3
from mace import modules

from benchmarks.structures import Call, measure

ELEMENTS = [*range(1, 84), *range(89, 95)]
_PLAIN, _RESIDUAL = "RealAgnosticInteractionBlock", "RealAgnosticResidualInteractionBlock"
_DENSITY = "RealAgnosticDensityInteractionBlock", "RealAgnosticDensityResidualInteractionBlock"
_LATER = {"pair_repulsion": True, "distance_transform": "Agnesi"}
_GAINS = {"node_embedding": 8, "skip_tp": 8, "contractions": 3, "conv_tp_weights": 1.5}
_DAMPING = {"mp-0b": 0.2, "mpa-0": 0.02}  # on the summed messages, or a molecule's forces would reach 1e9
STYLES: dict[str, dict[str, Any]] = {
    "mp-0": {"blocks": (_RESIDUAL, _RESIDUAL), "r_max": 6.0, "num_bessel": 10},
    "mp-0b": {"blocks": (_PLAIN, _RESIDUAL), "r_max": 6.0, "num_bessel": 10, **_LATER},
    "mpa-0": {"blocks": _DENSITY, "r_max": 6.0, "num_bessel": 10, **_LATER},
    "off": {"blocks": (_PLAIN, _RESIDUAL), "r_max": 5.0, "num_bessel": 8},
}


def make(path: str, style: str, hidden: str, dtype: str = "float64", **options: Any) -> None:
    """Save a model. `options` are other arguments of its class, which is `MACE` if it is not `scaled`."""
    torch.set_default_dtype(getattr(torch, dtype))
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    given = {"max_ell": 3, "num_interactions": 2, "correlation": 3, "atomic_numbers": ELEMENTS}
    given |= (
        {"num_polynomial_cutoff": 5, "avg_num_neighbors": 61.96, "gate": "silu"} | STYLES[style] | options
    )
    heads = [len(given["heads"])] if "heads" in given else []
    first, later = (modules.interaction_classes[name] for name in given.pop("blocks"))
    if given.pop("scaled", True):
        given["atomic_inter_scale"] = rng.uniform(0.5, 1.5, heads).tolist()
        given["atomic_inter_shift"] = rng.normal(size=heads).tolist()
    model = (modules.ScaleShiftMACE if "atomic_inter_scale" in given else modules.MACE)(
        interaction_cls_first=first,
        interaction_cls=later,
        num_elements=len(given["atomic_numbers"]),
        hidden_irreps=o3.Irreps(hidden),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=rng.normal(-5, 2, [*heads, len(given["atomic_numbers"])]),
        gate=modules.gate_dict[given.pop("gate")],
        **given,
    )
    with torch.no_grad():  # as they are drawn, the weights would give forces too small to compare
        for name, weight in model.named_parameters():
            weight *= next((gain for part, gain in _GAINS.items() if part in name), 1)
        for block in model.interactions:
            block.linear.weight *= _DAMPING.get(style, 1)
    torch.save(model, path)


def calculator(path: str, head: str | None = None, **options: Any) -> Any:
    from mace.calculators import MACECalculator

    return MACECalculator(model_paths=path, device="cpu", **options, **({"head": head} if head else {}))


def symmetrix(atoms: Atoms, path: str, profile: str) -> Any:
    """It computes the edges within its skin too, so a thin one is its fastest."""
    from symmetrix import Symmetrix

    return Symmetrix(
        path, species=sorted({*atoms.numbers.tolist()}), execution_profile=profile, neighbor_skin=0.05
    )


def training_step(frames: Sequence[Atoms], path: str) -> Call:
    from benchmarks.peers.mace_torch import step_of

    return step_of(torch.load(path), frames)


if __name__ == "__main__":
    measure(training_step, symmetrix)
