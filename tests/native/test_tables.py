"""Tables for the functions of one number of an edge: good to rounding, or not used."""

from unittest.mock import patch

import numpy as np
import pytest

from emlpc.backends.c.lowering import weight_name
from emlpc.lower.tables import KNOT, next_knot_count, tabulated_blocks
from emlpc.native.function import Function
from emlpc.native.network import NativeNetwork
from tests.compiler.harness import relative
from tests.compiler.with_sets import SetCase
from tests.native.checks import interpreted, needs_a_compiler, run, unpadded, with_gradients, worst

pytestmark = needs_a_compiler

POTENTIAL = """model M over O(2) {{
  set Atom
  input position: Point(V) per Atom
  set Bond = pairs(Atom)
  let d = norm(source(position, Bond) - target(position, Bond))
  let strength = {basis} |> linear(24*Scalar) |> {activation} |> linear(3*Scalar)
  output energy: Scalar = sum(linear(tanh(sum(strength, Bond)/50), Scalar), Atom)
  output forces: V per Atom = -grad(energy, position)
}}"""
SMOOTH = POTENTIAL.format(basis="sin(linear(d, 4*Scalar))", activation="silu")
KINKED = POTENTIAL.format(basis="sin(linear(d, 4*Scalar))", activation="relu")


def by_the_weights(program):
    return {name: y for name, y in with_gradients(program).items() if name != "by position"}


class Potential:
    def __init__(self, source, quick=False):
        self.case = SetCase(source, sizes=(2,))
        self.native = NativeNetwork(self.case.graph, np.float32, results=by_the_weights, quick_tables=quick)

    def batch(self, position):
        position = np.asarray(position, np.float32).astype(float)
        return unpadded(self.case, [{"position": position, "Atom_count": len(position)}])

    def __call__(self, batch, threads=1):
        """The results, and the number of knots of each try. That is 0 for the exact program."""
        with patch.object(Function, "bound", autospec=True, side_effect=Function.bound) as bound:
            found = run(self.native, self.case, batch, threads)
        return found, [call.args[2].get(KNOT, 0) for call in bound.call_args_list]

    def error(self, position, threads=1):
        batch = self.batch(position)
        found, tries = self(batch, threads)
        return worst(found, interpreted(self.case, batch, by_the_weights)), tries


@pytest.fixture(scope="module")
def smooth():
    return Potential(SMOOTH)


def points(count, size):
    return np.random.default_rng(count).uniform(0, size, (count, 2))


@pytest.mark.parametrize("threads", [1, 3])
def test_energies_forces_and_their_gradients_are_right_to_rounding(smooth, threads):
    error, tries = smooth.error(points(50, 2), threads)
    assert len(tries) == 1 and tries[0] > 0
    assert error < 3e-5


def test_forces_are_as_good_with_a_table_as_without(smooth):
    batch = smooth.batch(points(70, 2))
    found, tries = smooth(batch)
    wanted = interpreted(smooth.case, batch, by_the_weights)
    assert tries[-1] > 0 and relative(found["forces"], wanted["forces"]) < 2e-6


def test_quick_tables_give_a_gradient_that_is_good_for_training():
    error, tries = Potential(SMOOTH, quick=True).error(points(50, 2))
    assert tries[-1] > 0 and error < 3e-5


def test_a_wider_range_gets_more_knots_and_one_too_wide_gets_none(smooth):
    error, tries = smooth.error(points(50, 120))
    assert 0 < tries[0] < tries[-1] and error < 1e-4
    error, tries = smooth.error([*points(50, 2), (3000, 0)])
    assert tries[0] > 0 and tries[-1] == 0 and error < 1e-4


def test_a_nan_is_not_lost_in_a_table(smooth):
    batch = smooth.batch(points(50, 2))
    batch["position"][7] = np.nan
    found, tries = smooth(batch)
    assert tries[-1] == 0
    assert np.isnan(found["energy"]).all() and np.isnan(found["forces"]).all()


def test_a_failed_call_leaves_no_trace_in_the_next(smooth):
    weights = {weight_name(name): w for name, w in smooth.case.params.items()}
    near, far = (smooth.batch(points(50, size)) | weights for size in (2, 120))
    before, _, after = map(smooth.native, (near, far, near))
    assert all(np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.slow
def test_a_function_with_kinks_is_computed_exactly():
    error, tries = Potential(KINKED).error(points(50, 2))
    assert tries[0] > 0 and tries[-1] == 0 and error < 3e-5


def test_there_is_no_table_under_a_second_derivative():
    assert tabulated_blocks(SetCase(SMOOTH, sizes=(1,)).graph)
    twice = SMOOTH[:-1] + "output stiff: V per Atom = grad(sum(inner(forces), Atom), position) }"
    assert not tabulated_blocks(SetCase(twice, sizes=(1,)).graph)


@pytest.mark.parametrize("edges", [0, 191, 192, 5000, 10**7])
def test_the_tries_grow_and_end(edges):
    counts = [0]
    while count := next_knot_count(edges, counts[-1], excess=2):
        assert counts[-1] < count <= edges // 2
        counts.append(count)
    assert (len(counts) > 1) == (edges >= 192) and len(counts) < 15
