"""Native code against the oracle, in values and gradients, and against finite differences."""

import jax
import numpy as np
import pytest

from emlpc.ir.signature import Role
from emlpc.native import network
from emlpc.symmetries import random_sample
from tests.compiler import test_attention, test_examples, test_examples_with_sets, test_sets, test_tiles
from tests.compiler.harness import EXAMPLES, WITH_SETS, Case, slow_if
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.random_programs import (
    GROUPS,
    LATTICES,
    random_potential,
    random_program,
    random_program_on_lattices,
    random_program_with_sets,
)
from tests.compiler.test_lowerings import LAYERS, LOWERINGS, with_its_gradient
from tests.compiler.with_sets import SetCase
from tests.native.checks import (
    assert_agrees,
    interpreted,
    loss_of,
    needs_a_compiler,
    oracle_errors,
    own_batch,
    random_batch,
    run,
    unpadded,
    with_gradients,
    worst,
)

pytestmark = needs_a_compiler

WITH_EDGES = test_sets.MODELS | test_tiles.MODELS

ATTENDING = {
    name: test_attention.on_sets(*test_attention.CASES[name])
    for name in ("a plain set", "sites in an element", "one number", "one query", "forces")
}
ATTENDING["many features"] = test_attention.on_sets("O(2)", "20*V", "attention(linear(x, H), x, x, Node, 2)")

# A product that is computed twice, or fused into an addition, is not equal to itself.
PRODUCTS_BEFORE_COMPARISONS = {
    "over edges, with forces": """model M over O(3) { set Atom
      input position: Point(V) per Atom  input charge: 4*Scalar per Atom
      set Bond = neighbours(position, 9)
      let largest = max(source(charge, Bond) * norm(offsets(Bond)) * param(Scalar), Bond)
      output energy: Scalar = sum(linear(largest, Scalar), Atom)
      output forces: V per Atom = -grad(energy, position) }""",
    "over a sample and its links": """model M over Trivial(1) { set Node  set Link from Node to Node
      input x: 3*Scalar per Node  input weight: Scalar per Link
      let message = source(linear(x, 16*Scalar), Link) * weight
      let h = max(message, Link) + sum(softmax(message, Link) * message, Link)
      output y: Scalar = linear(max(h * h * x[0], Node), Scalar) }""",
    "over sites": """model M over S(5) { input x: 3*V  input t: Scalar
      output y: Scalar = linear(max(linear(x, 3*V) * x * t, V), Scalar) }""",
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def slow_but(names, *quick):
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=slow_if(name not in quick)) for name in names]


def assert_right(case, monkeypatch, one_row=False):
    """It agrees with the oracle, and each gradient with a central difference along a random direction."""
    assert_agrees(case, one_row)
    monkeypatch.setattr(network, "FEW_ROWS", np.inf if one_row else -1)
    native = network.NativeNetwork(case.model.network.graph, np.float64, results=with_gradients)
    given = random_batch(case, (7, 3) if isinstance(case, SetCase) else 5)
    given = {**given, **{Role.WEIGHT.of(name): np.asarray(w) for name, w in case.params.items()}}
    gradients = {key[3:]: y for key, y in native(given).items() if key.startswith("by ")}
    directions = {key: case.rng.normal(size=np.shape(given[key])) for key in gradients}

    def loss(step):
        found = native(given | {key: given[key] + step * along for key, along in directions.items()})
        return loss_of(found[name] for name in case.model.outputs)

    terms = [np.vdot(gradients[key], along) for key, along in directions.items()]
    difference = (loss(1e-7) - loss(-1e-7)) / 2e-7
    assert abs(sum(terms) - difference) < 1e-5 * (np.abs(terms).sum() + 1)


def assert_program_right(kind, source, monkeypatch, one_row=False, **options):
    """Finite differences see through `stop_gradient`, so they are taken of the program without it."""
    smooth = source.replace("stop_gradient(", "(")
    if smooth != source:
        assert_agrees(kind(source, **options), one_row)
    assert_right(kind(smooth, **options), monkeypatch, one_row)


@pytest.mark.parametrize("seed", slow_but(range(8), 0))
def test_random_potentials_that_compare_products(seed, monkeypatch):
    assert_right(SetCase(random_potential(seed), sizes=(4, 2)), monkeypatch)


@pytest.mark.parametrize("name", slow_but(PRODUCTS_BEFORE_COMPARISONS))
def test_the_maximum_of_a_product_keeps_its_derivative(name, monkeypatch):
    source = PRODUCTS_BEFORE_COMPARISONS[name]
    assert_right(SetCase(source, sizes=(4, 0, 1)) if " set " in source else Case(source), monkeypatch)


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(GROUPS, "S(3)", "O(3)", "SU(2)"))
def test_random_programs(group, seed, monkeypatch):
    assert_program_right(Case, random_program(group, seed), monkeypatch, one_row=seed % 2)


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(GROUPS, "SO(2)", "Lorentz"))
def test_random_programs_with_sets(group, seed, monkeypatch):
    assert_program_right(SetCase, random_program_with_sets(group, seed), monkeypatch, sizes=(3, 0, 1))


@pytest.mark.parametrize("seed", slow_but(range(2), 0))
@pytest.mark.parametrize("group", slow_but(LATTICES, next(iter(LATTICES))))
def test_random_programs_on_lattices(group, seed, monkeypatch):
    assert_program_right(LatticeCase, random_program_on_lattices(group, seed), monkeypatch, one_row=seed % 2)


@pytest.mark.parametrize("name", slow_but(LOWERINGS, "signed orbits"))
def test_every_kind_of_basis_and_coupling(name):
    assert_agrees(Case(LOWERINGS[name][0]))


@pytest.mark.parametrize("name", slow_but(LAYERS, "harmonics and couple"))
def test_each_layer_and_its_reverse_mode(name):
    assert_agrees(with_its_gradient(name))


@pytest.mark.parametrize("name", slow_but(WITH_EDGES, "stress through offsets"))
def test_each_way_to_move_data_between_elements(name):
    assert_agrees(SetCase(WITH_EDGES[name], sizes=(2, 0, 1)))


@pytest.mark.parametrize("name", slow_but(ATTENDING, "many features"))
def test_attention_in_whole_and_ragged_blocks(name):
    case = SetCase(ATTENDING[name], sizes=(3, 1))
    native = network.NativeNetwork(case.model.network.graph, np.float64, results=with_gradients)
    assert max(oracle_errors(case, run(native, case, own_batch(case)))) < 1e-8
    samples = [random_sample(case.model, case.rng, size) for size in (35, 0, 16, 1, 17)]
    found = run(native, case, batch := unpadded(case, samples), 2)
    assert worst(found, interpreted(case, batch)) < 1e-8
    wanted = np.concatenate([case.reference(case.params, sample)["y"] for sample in samples])
    np.testing.assert_allclose(found["y"], wanted, atol=1e-9 * np.abs(wanted).max())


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
