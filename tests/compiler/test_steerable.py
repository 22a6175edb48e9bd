"""Steerable kernels: their number, their answer to polynomials, and the subgroup that they keep exactly."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.algebra import Rep
from emlpc.algebra.reps.lattices import from_centre
from emlpc.cli.main import main
from emlpc.ir.interpreter import interpret
from emlpc.verify import measure
from tests.compiler.harness import relative
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.test_lattices import layer

TILTED = "group Tilted on 3 { lie [[0, -1, 1], [1, 0, -1], [-1, 1, 0]] }"
TWO_AXES = "group Two on 3 { lie [[0, -1, 0], [1, 0, 0], [0, 0, 0]]  lie [[0, 0, 0], [0, 0, -2], [0, 2, 0]] }"


def one_window(group, x, y, support, frequencies, axes):
    """A model whose input is a single window, so that its matrix is the kernel."""
    body = f'convolve(x, {y}, support={support}, frequencies={frequencies}, padding="none", bias=false)'
    return LatticeCase(layer(group, x, ", ".join([str(support)] * axes), y, body, ", ".join("1" * axes)), 1)


def kernels(case):
    """The kernel of each weight: (weights, cells × x's size, y's size)."""
    [(name, weight)] = case.params.items()
    program, impulses = case.program(), {"x": np.eye(case.x.shape[1])}
    return np.array(
        [interpret(program, {name: w.reshape(weight.shape)}, impulses)["y"] for w in np.eye(weight.size)]
    )


# A ring of radius r has the degrees up to 2r, and each adds the maps from its harmonics times x to y.
@pytest.mark.parametrize(
    ("group", "x", "y", "support", "frequencies", "dimension"),
    [
        ("C(8)", "Scalar", "Regular", 5, 3, 1 + 5 + 7),
        ("C(8)", "Regular", "Regular", 3, 9, 8 * (1 + 5)),
        ("D(3)", "Regular", "Scalar", 4, 3, 3 + 7),
        ("SO(2)", "V", "V", 5, 2, 2 + 4 + 4),
        ("SO(2)", "Scalar", "Harmonic(3)", 7, 3, 2 + 2),
        ("O(2)", "V", "Det", 5, 1, 2),
        ("SO(3)", "V", "V", 3, 2, 1 + 3),
        ("O(3)", "V", "Harmonic(2)", 5, 3, 1 + 2),
    ],
)
def test_the_kernels_are_independent_and_as_many_as_the_harmonics_allow(
    group, x, y, support, frequencies, dimension
):
    found = kernels(one_window(group, x, y, support, frequencies, 3 if "O(3)" in group else 2))
    values = np.linalg.svd(found.reshape(len(found), -1), compute_uv=False)
    assert len(found) == dimension and values[-1] > values[0] / 10


@pytest.mark.parametrize(
    ("group", "x", "y", "support", "axes"),
    [
        ("C(8)", "Regular", "Regular + V", 5, 2),
        ("D(5)", "V", "Regular", 4, 2),
        ("O(2)", "Scalar + V", "V + Harmonic(3)", 7, 2),
        ("SO(3)", "Scalar + V", "V + Harmonic(2)", 5, 3),
    ],
)
def test_on_polynomials_it_is_exact_at_every_angle(group, x, y, support, axes):
    case = one_window(group, x, y, support, 4, axes)
    model, rng, places = case.model, case.rng, from_centre([support] * axes)
    directions, amplitudes = rng.normal(size=(axes, 9)), rng.normal(size=(9, model.inputs["x"].size))

    def error(degree):
        g = model.group.sample(rng)
        plain, turned = (
            (1 + at @ directions) ** degree @ amplitudes
            for at in (places, places @ Rep.base(model.group).matrix(g))
        )
        fields = np.reshape([plain, model.inputs["x"].act(g, turned)], (2, -1))
        before, after = case.interpreted({"x": fields})["y"]
        return relative(after, model.outputs["y"].act(g, before))

    assert max(error(support - 1) for _ in range(5)) < 1e-11
    assert max(error(support + 2) for _ in range(5)) > 1e-5


@pytest.mark.parametrize(
    ("group", "sizes", "subgroup"),
    [
        ("D(4)", "4, 4", None),
        ("D(4)", "3, 4", "D(2)"),
        ("C(8)", "4, 4", "C(4)"),
        ("C(5)", "3, 3", "C(1)"),
        ("D(3)", "3, 3", "D(1)"),
        ("SO(2)", "3, 5", "C(2)"),
        ("O(2) * S(3)", "3, 3", "D(4) * S(3)"),
        ("C(12) * O(1)", "3, 3, 2", "C(4) * O(1)"),
        ("SO(3)", "3, 3, 3", 'PointGroup("432")'),
        ("O(3)", "3, 3, 3", 'PointGroup("m-3m")'),
        ("O(3)", "3, 2, 3", 'PointGroup("4/mmm")'),
        ('PointGroup("6mm")', "3, 3, 3", 'PointGroup("mm2")'),
        ('PointGroup("-43m")', "3, 3, 2", 'PointGroup("-42m")'),
        ("Tilted", "3, 3, 3", 'PointGroup("3")'),
        ("Two", "2, 2, 2", 'PointGroup("432")'),
        ("SO(4)", "2, 2, 2, 2", "a group of 192 elements"),
    ],
)
def test_it_is_exact_under_the_subgroup_that_it_names(group, sizes, subgroup):
    body = "convolve(x, gated(V + Scalar), frequencies=2) |> gate(V + Scalar) |> convolve(V, frequencies=1)"
    case = LatticeCase(TILTED + TWO_AXES + layer(group, "Scalar + V", sizes, "V", body), 1)
    assert (case.model.subgroup and str(case.model.subgroup.group)) == subgroup
    assert case.symmetry_error() < 1e-12


SMOOTH = """model M(G = O(2), n = 25) over G {
  input x: Scalar + V per lattice(n, n)
  input wind: V
  let h = concat(x, wind) |> convolve(gated(V), support=5, frequencies=3) |> gate(V)
  output flow: V per lattice((n + 1) // 2, (n + 1) // 2) = convolve(h, V, stride=2, frequencies=2)
  output drift: V = linear(mean(x * x[0], setof(x)), V)
}"""


def test_verify_reports_the_other_elements_apart(tmp_path, capsys):
    (tmp_path / "m.emlp").write_text(SMOOTH)
    assert main(["verify", str(tmp_path / "m.emlp"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["subgroup"] == "D(4)" and found["error"] < 1e-12
    assert 1e-6 < found["smooth"]["flow"] < 0.02 and found["smooth"]["drift"] < 1e-3


@pytest.mark.slow
def test_verify_sees_a_filter_that_only_quarter_turns_keep(monkeypatch):
    def stretched(*args):
        sites, values = filters(*args)
        return sites, values * (1 + np.abs(from_centre(args[1])).prod(axis=1))

    filters = emlpc.layers.convolve.steerable_filters
    monkeypatch.setattr(emlpc.layers.convolve, "steerable_filters", stretched)
    found = measure(
        emlpc.compile_source(
            SMOOTH.replace("gated(V)", "gated(Harmonic(2))").replace("gate(V)", "gate(Harmonic(2))")
        )
    )
    assert found.error < 1e-12 and found.smooth["flow"] > 0.1


def test_a_checkpoint_keeps_its_filters_and_opens_at_another_size(tmp_path):
    case = LatticeCase(SMOOTH, 1, n=5)
    case.model.save(tmp_path / "m.safetensors", case.params)
    for sizes in {}, {"n": 7}:
        (model, params), wanted = (
            emlpc.load(tmp_path / "m.safetensors", **sizes),
            LatticeCase(SMOOTH, 1, **{"n": 5} | sizes),
        )
        found = interpret(emlpc.pipeline.tensor_program(model.network.graph), params, wanted.arrays)
        assert relative(found["flow"], interpret(wanted.program(), params, wanted.arrays)["flow"]) < 1e-12
        assert str(model.subgroup.group) == "D(4)"


@pytest.mark.slow
@pytest.mark.skipif("ESCNN_PATH" not in os.environ, reason="ESCNN_PATH is a folder with escnn and its NumPy")
def test_escnn_has_as_many_kernels():
    command = [sys.executable, "-P", Path(__file__).with_name("escnn_kernels.py")]
    lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.environ["ESCNN_PATH"]})
    theirs = {tuple(case): count for case, count in json.loads(lines.splitlines()[-1])}
    ours = {case: sum(w.size for w in one_window(*case).params.values()) for case in theirs}
    assert len(ours) == 132 and ours == theirs
