"""Groups and reps from source text, and the properties that several test files check."""

import re

import numpy as np
import pytest

from emlpc.algebra import Rep
from emlpc.algebra.matrices import to_dense
from emlpc.diagnostics import CompileError
from emlpc.elaborate import evaluate_rep
from emlpc.syntax import text_source

AWKWARD = """
let turn(t) = [[cos(t), -sin(t)], [sin(t), cos(t)]]
let Lx = [[0, 0, 0], [0, 0, -1], [0, 1, 0]]
let Ly = [[0, 0, 1], [0, 0, 0], [-1, 0, 0]]
let Lz = [[0, -1, 0], [1, 0, 0], [0, 0, 0]]
let skew = [[1, 16, 0], [0, 1, 16], [0, 0, 1]]

group Sparing on 3 { lie a = 1e-6*Lx  lie b = 1e6*Lz }
group Redundant on 3 {
  lie all = [Lx, Lx, 0*Lx, Lx + 2*Ly, Lz]
  discrete same = eye(3)
  discrete minus = -eye(3)
}
group Skewed on 3 { lie all = [skew @ L @ inv(skew) for L in [Lx, Ly, Lz]] }
group Conjugates on 3 { lie spin = Lz  discrete next = cycles([0, 1, 2]) }
group Heisenberg on 3 { lie a = unit(0, 1)  lie b = unit(1, 2) }
group Shear on 2 { discrete shear = [[1, 1], [0, 1]] }
group Modular on 2 { discrete s = [[0, -1], [1, 0]]  discrete u = [[0, -1], [1, 1]] }
group Halving on 2 { discrete half = diag([0.5, 1]) }
group Radian on 2 { discrete step = turn(1) }
group Hexagonal on 2 { discrete sixth = [[1, -1], [1, 0]]  discrete mirror = [[0, 1], [1, 0]] }
group Quaternions on 2 { discrete i = diag([1j, -1j])  discrete j = [[0, 1], [-1, 0]] }
group Rounded(k) on 2 {
  discrete step = [[(1000*x + 0.5) // 1 / 1000 for x in row] for row in turn(2*pi / k)]
  discrete mirror = diag([1, -1])
  tolerance 1e-3
}
"""
AWKWARD_NAMES = re.compile("|".join(re.findall(r"(?:let|group) (\w+)", AWKWARD)))


def rep(group, spelling, source=""):
    if AWKWARD_NAMES.search(f"{group} {spelling} {source}"):
        source = AWKWARD + source
    return evaluate_rep(group, spelling, text_source("test.emlp", source))


def refusal(group, spelling, source=""):
    """The one error that a rep draws."""
    with pytest.raises(CompileError) as raised:
        rep(group, spelling, source)
    (diagnostic,) = raised.value.diagnostics
    return diagnostic


def images(value):
    return [to_dense(value.multiplied.image(k)) for k in range(len(value.group.generators))]


def samples(value, count=3):
    """Some elements' matrices on the base rep, each with its matrix on this rep."""
    rng, base = np.random.default_rng(0), Rep.base(value.group)
    elements = [value.group.sample(rng) for _ in range(count)]
    return [(base.matrix(g), value.matrix(g)) for g in elements]


def invariants(value):
    """The dimension of the invariants, by one dense SVD."""
    constraints = [
        image / generator.scale if generator.lie else image - np.eye(value.size)
        for generator, image in zip(value.group.generators, images(value), strict=True)
    ]
    return value.size - np.linalg.matrix_rank(np.vstack([np.zeros((1, value.size)), *constraints]), tol=1e-8)


def assert_close(found, expected, tolerance=1e-10):
    scale = max(1.0, np.abs(expected).max(initial=0.0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)
