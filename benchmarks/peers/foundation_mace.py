"""MACE's own calculator, and models that are built as the published ones are, with random weights."""

import os
from typing import Any

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # e3nn 0.4.4 keeps its constants in a pickle

import numpy as np
import torch
from e3nn import o3
from mace import modules

ELEMENTS = [*range(1, 84), *range(89, 95)]
_PLAIN, _RESIDUAL = "RealAgnosticInteractionBlock", "RealAgnosticResidualInteractionBlock"
_DENSITY = "RealAgnosticDensityInteractionBlock", "RealAgnosticDensityResidualInteractionBlock"
_LATER = {"pair_repulsion": True, "distance_transform": "Agnesi"}
_GAINS = {"node_embedding": 8, "skip_tp": 8, "contractions": 3, "conv_tp_weights": 1.5}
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
    torch.save(model, path)


def calculator(path: str, head: str | None = None, **options: Any) -> Any:
    from mace.calculators import MACECalculator

    return MACECalculator(model_paths=path, device="cpu", **options, **({"head": head} if head else {}))
