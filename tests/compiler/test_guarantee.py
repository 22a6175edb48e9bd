"""A program that type-checks is equivariant for all weights, and computes what the oracle does."""

import numpy as np
import pytest

from tests.compiler.harness import Case, program, quickly, relative, slow_if
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.random_programs import (
    EDGES_AND_DIVERGENCES,
    GROUPS,
    LATTICES,
    MATRICES,
    random_matrix_program,
    random_program,
    random_program_on_lattices,
    random_program_with_sets,
)
from tests.compiler.with_sets import SetCase

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]


def errors(case):
    """Against the oracle, and of equivariance under several elements, reflections among them."""
    model, apply = case.model, quickly(case.model.apply)
    y = np.asarray(apply(case.params, case.x))
    elements = [model.group.sample(case.rng) for _ in range(6)]
    moved = [
        (apply(case.params, model.input_rep.act(g, case.x)), model.output_rep.act(g, y)) for g in elements
    ]
    return relative(y, case.oracle(case.params, case.x)), np.max([relative(*pair) for pair in moved])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("group", GROUPS)
def test_random_programs(group, seed):
    source = random_program(group, seed)
    assert np.max(errors(Case(source))) < 1e-10, source


@pytest.mark.parametrize("seed", SEEDS[:4])
@pytest.mark.parametrize(
    "group", [pytest.param(group, marks=slow_if(k % 3)) for k, group in enumerate(GROUPS)]
)
def test_random_programs_with_sets(group, seed):
    source = random_program_with_sets(group, seed)
    case = SetCase(source, sizes=(3, 0, 1))
    assert case.interpreted_error() < 1e-9, source
    assert case.symmetry_error() < 1e-9, source


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_two_derivatives_of_random_programs_with_sets(group):
    source = random_program_with_sets(group, 0, length=5)
    assert np.max(SetCase(source, sizes=(2, 0, 1)).derivative_errors()) < 1e-8, source


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize(
    "group", [pytest.param(group, marks=slow_if(k % 4)) for k, group in enumerate(MATRICES)]
)
def test_random_programs_of_matrices(group, seed):
    source = random_matrix_program(group, seed)
    case = Case(source)
    y, model = case.oracle(case.params, case.x), case.model
    assert case.interpreted_error() < 1e-10, source
    g = model.group.sample(case.rng)
    assert (
        relative(case.oracle(case.params, model.input_rep.act(g, case.x)), model.output_rep.act(g, y)) < 1e-9
    )


@pytest.mark.slow
@pytest.mark.parametrize("group", ["GL(2)", "SU(2)"])
def test_two_derivatives_of_random_programs_of_matrices(group):
    source = random_matrix_program(group, 0)
    assert max(Case(source, samples=1).derivative_errors()) < 1e-9, source


@pytest.mark.parametrize(
    "group", [pytest.param(group, marks=slow_if(k % 3)) for k, group in enumerate(list(GROUPS)[::3])]
)
def test_random_programs_with_opposite_edges_and_divergences(group):
    source = random_program_with_sets(group, 0, 8, EDGES_AND_DIVERGENCES)
    case = SetCase(source, sizes=(3, 0, 1))
    assert case.interpreted_error() < 1e-9, source
    assert case.symmetry_error() < 1e-9, source


@pytest.mark.parametrize("seed", SEEDS[:6])
@pytest.mark.parametrize("group", LATTICES)
def test_random_programs_on_lattices(group, seed):
    source = random_program_on_lattices(group, seed)
    case = LatticeCase(source, samples=1)
    assert case.interpreted_error() < 1e-9, source
    assert case.symmetry_error() < 1e-9, source


@pytest.mark.slow
@pytest.mark.parametrize("group", LATTICES)
def test_two_derivatives_of_random_programs_on_lattices(group):
    source = random_program_on_lattices(group, 0, length=4)
    assert np.max(LatticeCase(source, samples=1).derivative_errors()) < 1e-8, source


def test_relax_is_the_one_way_out_and_the_check_sees_it():
    against_oracle, equivariance = errors(Case(program("O(2)", "V", "V", "linear(x, V, relax=0.01)")))
    assert against_oracle < 1e-10
    assert equivariance > 1e-4
