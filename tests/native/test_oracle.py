"""Native code against the oracle, in values and gradients."""

import jax
import pytest

from tests.compiler import test_examples, test_examples_with_sets, test_sets, test_tiles
from tests.compiler.harness import EXAMPLES, WITH_SETS, Case, slow_if
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.random_programs import (
    GROUPS,
    LATTICES,
    random_program,
    random_program_on_lattices,
    random_program_with_sets,
)
from tests.compiler.test_lowerings import LAYERS, LOWERINGS, with_its_gradient
from tests.compiler.with_sets import SetCase
from tests.native.checks import assert_agrees, needs_a_compiler

pytestmark = needs_a_compiler

WITH_EDGES = test_sets.MODELS | test_tiles.MODELS


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def slow_but(names, *quick):
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=slow_if(name not in quick)) for name in names]


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(GROUPS, "S(3)", "O(3)", "SU(2)"))
def test_random_programs(group, seed):
    assert_agrees(Case(random_program(group, seed)), one_row=seed % 2)


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(GROUPS, "SO(2)", "Lorentz"))
def test_random_programs_with_sets(group, seed):
    assert_agrees(SetCase(random_program_with_sets(group, seed), sizes=(3, 0, 1)))


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(LATTICES, next(iter(LATTICES))))
def test_random_programs_on_lattices(group, seed):
    assert_agrees(LatticeCase(random_program_on_lattices(group, seed)), one_row=seed % 2)


@pytest.mark.parametrize("name", slow_but(LOWERINGS, "signed orbits"))
def test_every_kind_of_basis_and_coupling(name):
    assert_agrees(Case(LOWERINGS[name][0]))


@pytest.mark.parametrize("name", slow_but(LAYERS, "harmonics and couple"))
def test_each_layer_and_its_reverse_mode(name):
    assert_agrees(with_its_gradient(name))


@pytest.mark.parametrize("name", slow_but(WITH_EDGES, "stress through offsets"))
def test_each_way_to_move_data_between_elements(name):
    assert_agrees(SetCase(WITH_EDGES[name], sizes=(2, 0, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*test_examples.NAMES, *WITH_SETS])
def test_the_examples(name):
    path = EXAMPLES / f"{name}.emlp"
    if name in WITH_SETS:
        case = SetCase(path, sizes=(2, 1), **test_examples_with_sets.SMALL.get(name, {}))
    elif name in test_examples.ON_LATTICES:
        case = LatticeCase(path, 1, **test_examples.ON_LATTICES[name])
    else:
        sizes = {"n": test_examples.SMALL[name]} if name in test_examples.SMALL else {}
        case = Case(path, samples=1, **sizes)
    assert_agrees(case)
