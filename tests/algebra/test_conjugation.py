"""A group in skew coordinates, or with errors in its entries, has the same reps as the clean one."""

import numpy as np
import pytest

from emlpc import algebra
from emlpc.algebra import Generator, Rep
from emlpc.diagnostics import Fault
from tests.algebra.spelled import images, rep

DISTORTIONS = [(30, 0.0), (300, 0.0), (1, 1e-3), (3, 1e-6)]


def distorted(group, condition, noise):
    rng, size = np.random.default_rng(0), group.size
    left, right = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    change = left * np.geomspace(1, condition, size) @ right
    generators = [
        Generator(
            g.name,
            g.lie,
            change @ g.matrix @ np.linalg.inv(change) + noise * rng.uniform(-0.5, 0.5, change.shape),
        )
        for g in group.generators
    ]
    return algebra.declare_group("H", size, generators, noise)


@pytest.mark.parametrize(("condition", "noise"), DISTORTIONS)
@pytest.mark.parametrize(
    ("group", "own", "size"),
    [
        ("O(3)", algebra.adjoint, 3),
        ("Lorentz", algebra.adjoint, 6),
        ("G2", algebra.adjoint, 14),
        ("Icosahedral", algebra.regular, 60),
        ('PointGroup("m-3m")', algebra.regular, 48),
    ],
)
def test_the_same_reps_exist(group, own, size, condition, noise):
    square = rep(group, "Sym(2, V)")
    other = distorted(square.group, condition, noise)
    assert own(other).size == size
    assert algebra.harmonic(3, Rep.base(other)).size == rep(group, "Harmonic(3)").size
    assert np.array_equal(images(algebra.determinant(other)), images(rep(group, "Det")))
    assert (
        algebra.rep_from_function(other, 0, "R", other.size, lambda g: np.linalg.inv(g).T).size == other.size
    )

    first, *rest = images(square)
    assert algebra.rep_from_images(other, 0, "R", square.size, [first, *rest]).size == square.size
    with pytest.raises(Fault, match="break the relation"):
        algebra.rep_from_images(other, 0, "R", square.size, [1.3 * first, *rest])


def test_the_allowed_error_grows_with_rank():
    base = Rep.base(distorted(rep("O(3)", "V").group, 1, 1e-3))
    assert algebra.sym(12, base).multiplied.is_orthogonal
