"""A dimension depends on the group alone: not on its coordinates, or on how its generators are listed."""

import numpy as np
import pytest

from emlpc.algebra import Generator, Rep, alt, declare_group, sym
from emlpc.bases import Basis
from tests.algebra.spelled import invariants, rep

GROUPS = [
    *["S(4)", "Z(5)", "Signed(3)", "D(5)", "Icosahedral", "Hexagonal", "Quaternions", "Clock(3)"],
    *["O(2)", "SO(3)", "SU(2)", "U(3)", "embed(O(2), 3)", "Conjugates", "Radian"],
    *["Lorentz", "O(1,1)", "Sp(2)", "GL(2)", "SL2C", "Chevalley(3)", "Spiral", "Cat", "Modular"],
    *["E(2)", "SE(3)", "Heisenberg", "Shear", "Borel(3)", "Wallpaper"],
]
SHAPES = [
    lambda V: V**2 * V.dual**2,
    lambda V: V**3,
    lambda V: (V + Rep.scalar(V.group)) >> V * V.conjugate,
    lambda V: sym(2, V) >> sym(2, V),
    lambda V: alt(2, V) * V * V.dual,
]


def conjugated(generators, rng):
    size = generators[0].matrix.shape[0]
    left, right = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    change = left * np.geomspace(1, rng.choice([1, 3, 20]), size) @ right
    return [Generator(g.name, g.lie, change @ g.matrix @ np.linalg.inv(change)) for g in generators]


def reordered(generators, rng):
    return [generators[k] for k in rng.permutation(len(generators))]


def rescaled(generators, rng):
    scales = rng.choice([-1, 1], len(generators)) * 10 ** rng.uniform(-8, 8, len(generators))
    return [Generator(g.name, g.lie, g.matrix * s**g.lie) for g, s in zip(generators, scales, strict=True)]


def repeated(generators, rng):
    return generators + [generators[k] for k in rng.integers(len(generators), size=rng.choice([1, 20]))]


def all_at_once(generators, rng):
    return conjugated(reordered(rescaled(repeated(generators, rng), rng), rng), rng)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
@pytest.mark.parametrize("name", GROUPS)
def test_no_spelling_changes_a_dimension(name, seed):
    group, rng = rep(name, "V").group, np.random.default_rng([seed, GROUPS.index(name)])
    for change in (conjugated, reordered, rescaled, repeated, all_at_once):
        shape = SHAPES[rng.integers(len(SHAPES))]
        if shape(Rep.base(group)).size > 150:
            shape = SHAPES[1]
        respelled = declare_group("H", group.size, change(list(group.generators), rng))
        solver = ("auto", "auto", "svd", "krylov")[rng.integers(4)]
        found = Basis(shape(Rep.base(respelled)), solver)
        assert found.dimension == invariants(shape(Rep.base(group))), (change.__name__, found, solver)


@pytest.mark.parametrize("name", ["SO(20)", "SO(7)", "SL(9)", "Sp(3)", "SU(5)"])
def test_many_generators_in_any_order_and_coordinates(name):
    group, rng = rep(name, "V").group, np.random.default_rng(0)
    V = Rep.base(declare_group("H", group.size, all_at_once(list(group.generators), rng)))
    assert Basis(V >> V).dimension == 1
    assert Basis(V >> V * V).dimension == 0
