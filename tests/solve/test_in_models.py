"""Every way to make a group or a rep gives a model that is equivariant, and not by being constant."""

import json

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from emlpc import compile_source
from emlpc.verify import measure, perturbed
from tests.algebra.spelled import assert_close, declaring

WAVES = "group Plane extends SO(2) { rep Wave(k) on 2 from g = g ** k }"
SPINORS = """group Spin extends SO(3) {
  rep Spinor on 2 { rotations = [[[-0.5j, 0], [0, 0.5j]], [[0, 0.5], [-0.5, 0]], [[0, -0.5j], [-0.5j, 0]]] }
}"""
RING = "group Ring on 6 { discrete cycles(range(6))  discrete perm([0, 5, 4, 3, 2, 1])  grid [6] }"


def model_of(group, source, target, declarations=""):
    return compile_source(
        f"""{declaring(group)}{declarations}
        model M over {group} {{
          rep A = {source}
          rep B = {target}
          input x: A
          let h = linear(x, gated(A)) |> gate(A)
          output y: B = linear(h, B) + product(x, h, B)
        }}"""
    )


@pytest.mark.parametrize(
    ("group", "source", "target", "declarations"),
    [
        ("O(3)", "Sym(2, V)", "Harmonic(2) + Harmonic(4)", ""),
        ("O(3)", "Alt(2, V)", "Det*V + Adjoint", ""),
        ("Lorentz", "V.T", "V + Harmonic(2)", ""),
        ("GL(2)", "V >> V", "Adjoint + Det.T*Alt(2, V)", ""),
        ("SU(3)", "real(V)", "real(conj(V)) + Adjoint", ""),
        ("SL2C", "real(V)", "real(V*conj(V))", ""),
        ('PointGroup("32")', "VoigtStrain", "VoigtStress + V", ""),
        ("SO(2)", "rebase(V, [[1, 2], [0, 3]])", "V + Sym(2, V)", ""),
        ("D(3)", "Regular*V", "Regular*Det", ""),
        ("SE(2)", "V.T", "V.T + Sym(2, V.T)", ""),
        ("embed(O(2), 3)", "V", "V**2", ""),
        ("wreath(O(2), 2)", "V", "V + Harmonic(2, V)", ""),
        ("SO(3) * S(3)", "V[0]*V[1]", "V[1]*Det[1]*Det[1]*Adjoint[0]", ""),
        ("Plane", "Wave(1) + Wave(2)", "Wave(3)", WAVES),
        ("Spin", "real(Spinor)", "V", SPINORS),
        ("Ring", "V", "V", RING),
        ("Hexagonal", "V", "V.T + Harmonic(2)", ""),
    ],
    ids=lambda text: text[:20],
)
def test_constructions(group, source, target, declarations):
    model, rng = model_of(group, source, target, declarations), np.random.default_rng(0)
    assert not model.warnings
    assert measure(model, elements=3).error < 1e-10
    with jax.enable_x64():
        y = model.apply(perturbed(model, rng, float), {"x": rng.normal(size=(8, model.input_rep.size))})["y"]
    assert np.asarray(y).std(axis=0).min() > 1e-4


def test_loaded_generators_with_a_tolerance(tmp_path):
    turn = np.array([[np.cos(0.4 * np.pi), -np.sin(0.4 * np.pi)], [np.sin(0.4 * np.pi), np.cos(0.4 * np.pi)]])
    (path := tmp_path / "turn.json").write_text(json.dumps(turn.round(6).tolist()))
    declaration = f'group G on 2 {{ discrete load("{path}")  tolerance 1e-6 }}'
    model, rng = model_of("G", "V", "V + V**2", declaration), np.random.default_rng(0)
    params, x = perturbed(model, rng, np.float32), rng.normal(size=(8, 2)).astype(np.float32)
    y, turned = (np.asarray(model.apply(params, v)) for v in (x, (x @ turn.T).astype(np.float32)))
    assert y.std(axis=0).min() > 1e-4
    assert_close(turned, y @ block_diag(turn, np.kron(turn, turn)).T, 1e-5)
