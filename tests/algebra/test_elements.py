"""Sampled elements: their distribution, their agreement across reps, and copies of them."""

import copy
import pickle

import numpy as np
import pytest

from tests.algebra.spelled import assert_close, rep


def draws(group, count, spelling="V", source=""):
    value, rng = rep(group, spelling, source), np.random.default_rng(0)
    return np.array([value.matrix(value.group.sample(rng)) for _ in range(count)])


@pytest.mark.parametrize(
    ("group", "order"),
    [("Z(2)", 2), ("S(4)", 24), ("C(30)", 30), ("Icosahedral", 60), ("Hexagonal", 12), ("p4(3)", 36)],
)
def test_a_finite_group_is_sampled_uniformly(group, order):
    _, counts = np.unique(draws(group, 2000).round(6) + 0.0, axis=0, return_counts=True)
    chi_squared = ((counts - 2000 / order) ** 2 / (2000 / order)).sum()
    assert len(counts) == order and chi_squared < order + 5 * np.sqrt(2 * order)


def test_a_finite_group_in_skew_coordinates_is_covered():
    generators = "[skew @ g @ inv(skew) for g in [cycles([0, 1, 2]), diag([-1, 1, 1])]]"
    matrices = draws("G", 600, source=f"group G on 3 {{ discrete {generators} }}")
    assert len(np.unique(matrices.round(3) + 0.0, axis=0)) == 24


@pytest.mark.parametrize("group", ["O(3)", "SO(12)", "U(2)", "G2", "Sparing", "Conjugates", "Radian"])
def test_a_compact_group_has_the_trace_moments_of_haar_measure(group):
    traces = np.trace(draws(group, 1000), axis1=1, axis2=2)
    assert abs(traces.mean()) < 0.15
    assert np.mean(abs(traces) ** 2) == pytest.approx(2 if group == "Radian" else 1, abs=0.2)


def test_a_large_symmetric_group_is_well_mixed():
    value, rng = rep("S(2000)", "V"), np.random.default_rng(0)
    for _ in range(5):
        moved = value.act(value.group.sample(rng), np.arange(2000))
        gaps = np.diff(moved) % 2000
        assert sorted(moved) == list(range(2000))
        assert np.minimum(gaps, 2000 - gaps).mean() == pytest.approx(500, abs=40)


@pytest.mark.parametrize("group", ["O(3)", "GL(3)", "E(2)", "S(7)", "Lorentz", "Redundant"])
def test_half_the_samples_are_reflections(group):
    assert np.mean(draws(group, 400, "Det") < 0) == pytest.approx(0.5, abs=0.1)


def test_every_component_of_the_lorentz_group_is_reached():
    g = draws("Lorentz", 400)
    _, counts = np.unique([g[:, 0, 0] > 0, np.linalg.det(g) > 0], axis=1, return_counts=True)
    assert len(counts) == 4 and counts.min() > 60


@pytest.mark.parametrize(
    "group",
    ["Lorentz", "GL(4)", "Sp(2)", "SE(3)", "SL2C", "Scaling(2)", "Heisenberg", "Shear", "Modular", "Halving"],
)
def test_other_groups_have_moderate_norms(group):
    g = draws(group, 200)
    norms = np.maximum(*(np.linalg.norm(h, 2, axis=(1, 2)) for h in (g, np.linalg.inv(g))))
    assert np.median(norms) > 1.2 and norms.max() < 8


def test_the_scale_of_a_lie_generator_changes_no_sample():
    plain = draws("G", 5, source="group G on 3 { lie [Lx, Lz] }")
    assert_close(draws("Sparing", 5), plain)


@pytest.mark.parametrize(
    ("group", "form"), [("Lorentz", np.diag([1, -1, -1, -1])), ("C(1000)", np.eye(2)), ("O(70)", np.eye(70))]
)
def test_samples_keep_their_precision(group, form):
    for g in draws(group, 10):
        assert_close(g.T @ form @ g, form, 1e-11)


def test_inexact_generators_give_short_words():
    assert max(abs(g.T @ g - np.eye(2)).max() for g in draws("Rounded(7)", 100)) < 0.01


def test_one_element_acts_on_spinors_and_on_vectors():
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    source = """group G extends SO(3) {
      rep Spinor on 2 {
        rotations = [[[-0.5j, 0], [0, 0.5j]], [[0, 0.5], [-0.5, 0]], [[0, -0.5j], [-0.5j, 0]]]
      }
    }"""
    for both in draws("G", 10, "V + Spinor", source):
        rotation, spin = both[:3, :3], both[3:, 3:]
        assert_close(spin @ pauli @ spin.conj().T, np.tensordot(rotation.T, pauli, 1))


def test_act_takes_any_leading_axes_and_forms_no_matrix():
    rng = np.random.default_rng(0)
    value, base = rep("O(3)", "V**11"), rep("O(3)", "V")
    g, x = value.group.sample(rng), rng.normal(size=(2, 1, 3))

    def power(vectors):
        result = np.ones((2, 1, 1))
        for _ in range(11):
            result = (result[..., None] * vectors[..., None, :]).reshape(2, 1, -1)
        return result

    assert_close(value.act(g, power(x)), power(base.act(g, x)))


def test_act_refuses_a_wrong_width_or_group():
    value, rng = rep("O(3)", "2*V"), np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"`2\*V` has size 6"):
        value.act(value.group.sample(rng), np.zeros(5))
    with pytest.raises(ValueError, match=r"element is of O\(2\)"):
        value.matrix(rep("O(2)", "V").group.sample(rng))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_reps_groups_and_elements_can_be_copied(clone):
    value = rep("S(70) * SU(2)", "real(V[1]*V[0]) + V[0]*(2*Scalar) + Adjoint[1]")
    g = value.group.sample(np.random.default_rng(0))
    expected, kinds = value.matrix(g), value.kinds
    assert clone(value) == value and clone(value).kinds == kinds and clone(value.group) == value.group
    assert (clone(value).matrix(clone(g)) == expected).all()
