"""Imported models give what their own programs do.

Each program runs under the interpreter that its variable names, or else under this one; a program that is
not there is skipped. `NEQUIX_FILES` is a folder of published `.nqx` files. The programs' results are kept in
pytest's cache, so run with `--cache-clear` after a change to them or to the structures.
"""

import json
import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import emlpc
from tests.importers import peers
from tests.importers.running import interpreted

pytestmark = pytest.mark.slow

MODAL = {
    "use_modality": True,
    "_number_of_modalities": 3,
    "_modal_map": {"a": 2, "b": 0, "c": 1},
    "ask": ["a"],
}
MODAL |= {f"use_modal_{x}": True for x in ("node_embedding", "self_inter_outro", "wise_shift", "wise_scale")}
SMALL = {"lmax": 2, "n_layers": 2, "radial_mlp_size": 8, "avg_n_neighbors": 20.0, "scale": 7.0, "shift": 0.3}
CASES = {
    "NEQUIX_PYTHON": {
        **{x.stem: {"pretrained": str(x)} for x in Path(os.getenv("NEQUIX_FILES", "")).glob("*.nqx")},
        "indexed": {"hidden_irreps": "8x0e + 4x1o", **SMALL},
        "normed": {"hidden_irreps": "4x0e + 2x2e", **SMALL, "layer_norm": True, "radial_mlp_layers": 1},
    },
    "SEVENNET_PYTHON": {
        "7net-0": {"pretrained": "7net-0"},
        "7net-0-may": {"pretrained": "7net-0_22may2024"},
        "7net-l3i5": {"pretrained": "7net-l3i5"},
        "7net-mf-0": {"pretrained": "7net-mf-0", "ask": ["PBE", "R2SCAN"]},
        "parity": {"channel": 4, "lmax": 1, "num_convolution_layer": 6},
        "modal": {
            "irreps_manual": ["8x0e", "6x0e+3x2e+4x1o", "2x0o+6x0e+4x1o+2x1e+3x2o", "5x0e+2x1o", "4x0e"],
            **{"lmax": 2, "num_convolution_layer": 4, "use_bias_in_linear": True, **MODAL},
            "self_connection_type": ["nequip", "linear", "nequip", "linear"],
        },
        "network": {
            **{"channel": 4, "lmax_edge": 2, "is_parity": False, "act_radial": "ssp", "readout_as_fcn": True},
            **{
                "weight_nn_hidden_neurons": [16, 8],
                "readout_fcn_activation": "elu",
                "readout_fcn_hidden_neurons": [6, 6],
                "act_gate": {"e": "ssp"},
            },
        },
    },
    "MACE_PYTHON": {
        "mp-0-medium": {"style": "mp-0", "hidden": "128x0e+128x1o"},
        "mp-0-small": {"style": "mp-0", "hidden": "8x0e"},
        "mp-0b-large": {"style": "mp-0b", "hidden": "4x0e+4x1o+4x2e"},
        "mpa-0": {"style": "mpa-0", "hidden": "8x0e+8x1o", "heads": ["pbe", "scan"], "ask": ["pbe", "scan"]},
        "off": {"style": "off", "hidden": "8x0e+8x1o", "dtype": "float32"},
        "unusual": {
            **{"style": "mpa-0", "hidden": "4x0e+4x1o", "max_ell": 2, "num_interactions": 3, "scaled": False},
            **{"correlation": [2, 3, 1], "apply_cutoff": False, "use_agnostic_product": True, "gate": "tanh"},
            **{"distance_transform": "Soft", "radial_type": "gaussian", "radial_MLP": [16]},
        },
        "rotations": {
            **{"style": "off", "hidden": "4x0e+4x1e", "max_ell": 2, "use_so3": True},
            **{"use_last_readout_only": True, "keep_last_layer_irreps": True},
        },
    },
    "OLD_MACE_PYTHON": {
        "old-mp-0-large": {"style": "mp-0", "hidden": "4x0e+4x1o+4x2e"},
        "old-mp-0b-small": {"style": "mp-0b", "hidden": "8x0e"},
        "old-off": {"style": "off", "hidden": "8x0e+8x1o"},
    },
}
FAMILIES = dict(zip(CASES, ["nequix", "sevennet", "mace", "mace"], strict=True))
PACKAGES = {"nequix": "nequix", "sevennet": "sevenn", "mace": "mace"}


def made_by_peer(cache, variable, name):
    """The case's file. A program makes all that it lacks at once, and pytest's cache keeps them."""
    python, family = os.getenv(variable, sys.executable), FAMILIES[variable]
    folder = cache.mkdir(f"imported-{sha256(python.encode()).hexdigest()[:8]}")
    stems = {k: f"{k}-{sha256(repr(x).encode()).hexdigest()[:8]}" for k, x in CASES[variable].items()}
    if not any(folder.glob(f"{stems[name]}.*.npz")):
        finding = f"import importlib.util as u; exit(u.find_spec('{PACKAGES[family]}') is None)"
        if subprocess.run([python, "-c", finding]).returncode:
            pytest.skip(f"{variable} names no interpreter that has {PACKAGES[family]}")
        lacking = {x: CASES[variable][k] for k, x in stems.items() if not any(folder.glob(f"{x}.*.npz"))}
        subprocess.run([python, peers.__file__, family, folder, json.dumps(lacking)], check=True)
    return folder / (stems[name] + peers.SUFFIXES[family])


@pytest.mark.parametrize(
    ("variable", "name", "head"),
    [(k, name, head) for k, own in CASES.items() for name, x in own.items() for head in x.get("ask", [None])],
)
def test_energies_forces_and_stress_are_the_programs_own(cache, variable, name, head):
    path = made_by_peer(cache, variable, name)
    model, params = emlpc.import_model(path, head=head)
    assert not model.warnings
    tolerance = 1e-9 if next(iter(params.values())).dtype == np.float64 else 1e-4
    expected = np.load(path.with_suffix(f".{head}.npz"))
    assert worst_error(interpreted(model, params, peers.structures()), expected) < tolerance
    assert np.abs(expected["forces2"]).max() > 100 * tolerance


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        (k, name)
        for k, own in CASES.items()
        for name in own
        if name in ("nequix-oam-1", "7net-0", "mp-0-medium")
    ],
)
def test_so_they_are_in_native_code_in_float32(cache, variable, name):
    path = made_by_peer(cache, variable, name)
    calculator, results = emlpc.Calculator(*emlpc.import_model(path, dtype="float32"), engine="native"), []
    for atoms in peers.structures():
        names = ["energy", "forces", *["stress"] * atoms.pbc.any().item()]
        results.append({name: calculator.get_property(name, atoms) for name in reversed(names)})
    assert worst_error(results, np.load(path.with_suffix(".None.npz"))) < 1e-4


def worst_error(results, expected):
    """In eV for each atom, eV/Å and eV/Å³."""
    errors = {"energy": [], "forces": [], "stress": []}
    for k, (atoms, own) in enumerate(zip(peers.structures(), results, strict=True)):
        for name in ["energy", "forces", *["stress"] * atoms.pbc.any().item()]:
            error = np.abs(own[name] - expected[f"{name}{k}"]).max()
            errors[name].append(error / len(atoms) if name == "energy" else error)
    print(
        {name: f"{np.max(x):.1e}" for name, x in errors.items()}, f"{np.abs(expected['forces2']).max():.2g}"
    )
    return np.max(np.concatenate([*errors.values()]))
