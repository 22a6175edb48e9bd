"""The bases that layers use: each kind of factor, written out, spans the equivariant maps."""

from math import prod

import numpy as np
import pytest

from emlpc.ir.bases import Dense, Irreducible, Orbits, Partitions, Stencil
from emlpc.solve import couplings, maps
from tests.algebra.spelled import assert_close, rep
from tests.solve.reference import null_projector, projector


def summand(value):
    [(_, only)] = value.terms
    return only


def written_out(term, source, target):
    """A Kronecker term's elements, flattened. Both summands have their sites first."""
    reads, writes = ([*(site.size for site in side.sites), side.fibre.size] for side in (source, target))
    operands, left = [], set(range(len(reads)))
    for k, factor in enumerate(term):
        inputs = [*factor.inputs, *[len(reads) - 1] * factor.fibre]
        outputs = [*factor.outputs, *[len(writes) - 1] * factor.fibre]
        shape = [factor.dimension, *(writes[axis] for axis in outputs), *(reads[axis] for axis in inputs)]
        operands += [factor.dense().reshape(shape), [20 + k, *(10 + axis for axis in outputs), *inputs]]
        left -= set(inputs)
    written = {axis - 10 for axes in operands[1::2] for axis in axes}
    passed = [axis for axis in range(len(writes)) if axis not in written]
    for read, write in zip(sorted(left), passed, strict=True):
        operands += [np.eye(reads[read]), [10 + write, read]]
    axes = [*range(20, 20 + len(term)), *range(10, 10 + len(writes)), *range(len(reads))]
    return np.einsum(*operands, axes).reshape(prod(factor.dimension for factor in term), -1)


@pytest.mark.parametrize(
    ("group", "source", "target", "kinds"),
    [
        ("S(4)", "V**2", "V**2", {Partitions}),
        ("S(2)", "V**2", "V", {Partitions}),
        ("S(4)", "Scalar", "V**2", {Partitions}),
        ("Z(6)", "V", "V", {Stencil}),
        ("p4(3)", "V", "V*Orientation", {Stencil}),
        ("p4m(3)", "V*Orientation", "Scalar", {Partitions, Orbits}),
        ("Cube", "V", "V**2", {Orbits}),
        ("Signed(3)", "V", "V**3", {Orbits}),
        ("SO(3)", "V**2", "V**3", {Irreducible}),
        ("SO(3)", "V", "V", set()),
        ("SO(2)", "V**3", "V**3", {Irreducible}),
        ("SU(2)", "real(V)", "real(V**3)", {Irreducible}),
        ("Lorentz", "T(1,1)", "T(0,2)", {Irreducible}),
        ("Hexagonal", "T(2,1)", "T(1,2)", {Irreducible}),
        ("S(4)", "V*Alt(2, V)", "V", {Orbits}),
        ("SE(2)", "T(1,1)", "T(1,1)", {Dense}),
        ("S(3)*SO(3)", "V[0]*V[1]", "V[0]*V[1]**2", {Partitions, Irreducible}),
        ("S(3)*Z(4)", "V[0]*V[1]", "V[1]*V[0]", {Partitions, Stencil}),
    ],
)
def test_maps_span_the_null_space(group, source, target, kinds):
    a, b = rep(group, source), rep(group, target)
    terms = maps(summand(a), summand(b))
    assert {type(factor) for term in terms for factor in term} == kinds
    elements = np.concatenate([written_out(term, summand(a), summand(b)) for term in terms])
    assert_close(projector(elements), null_projector(a >> b))


@pytest.mark.parametrize(
    ("group", "target", "support", "dimension"),
    [("Z(9)", "V", 3, 3), ("p4(5)", "V", 3, 3), ("p4(5)", "V*Orientation", 3, 9), ("p4m(5)", "V", 5, 6)],
)
def test_a_window_keeps_the_maps_that_vanish_outside_it(group, target, support, dimension):
    a, b = rep(group, "V"), rep(group, target)
    [term] = maps(summand(a), summand(b), support)
    elements = written_out(term, summand(a), summand(b))
    assert len(elements) == dimension
    assert_close((a >> b).act(a.group.sample(np.random.default_rng(0)), elements), elements)
    grid = a.group.factors[0].grid
    read = np.argwhere(elements.reshape(dimension, b.size, *grid)[:, 0].any(axis=0))
    assert np.minimum(read, grid - read).max() == support // 2


@pytest.mark.parametrize(
    ("group", "a", "b", "c", "entries"),
    [
        ("SO(3)", "V", "V", "V", 6),
        ("SO(3)", "Harmonic(2)", "Harmonic(2)", "Harmonic(2)", 25),
        ("O(3)", "V**2", "V", "V", 3 * 9),
        ("Lorentz", "T(1,1)", "V", "V", 3 * 16),
        ("G2", "V", "V", "V", 42),
        ("Cube", "Alt(2, V)", "Det", "Alt(2, V)", None),
        ("SE(2)", "T(1,1)", "V", "V", None),
    ],
)
def test_couplings_are_complete_and_sparse(group, a, b, c, entries):
    a, b, c = (rep(group, spelling) for spelling in (a, b, c))
    found = couplings(*map(summand, (a, b, c)))
    rows = found.reshape(len(found), -1)
    assert_close(projector(rows), null_projector(a * b >> c))
    assert_close((rows**2).sum(axis=1), c.size)
    assert entries in (None, np.count_nonzero(found))


@pytest.mark.parametrize(
    ("group", "spelling"), [("O(3)", "V**3"), ("O(8)", "V**2"), ("O(12)", "V**2"), ("Lorentz", "T(2,1)")]
)
def test_irreducible_frames_are_sparse_and_undo_each_other(group, spelling):
    tensor = summand(rep(group, spelling))
    factors = [factor for (factor,) in maps(tensor, tensor)]
    into = np.concatenate([factor.into.reshape(-1, tensor.size) for factor in factors])
    onto = np.concatenate([factor.onto.reshape(-1, tensor.size) for factor in factors])
    assert_close(into @ onto.T, np.eye(tensor.size))
    assert np.count_nonzero(into) <= into.size / 5  # a random frame has no zeros
