"""Tables for the functions of one number of an edge: good to rounding at each point, or not used."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

import emlpc
from emlpc.backends.c.lowering import tabulated_program
from emlpc.backends.interface import interface_of
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.signature import Role, first_weights
from emlpc.ir.sizes import BATCH
from emlpc.lower.tables import KNOT, KNOTS, tabulated_blocks
from emlpc.native.function import Function
from emlpc.native.network import NativeNetwork
from emlpc.samples.joining import arrays_of, samples_of
from tests.compiler.harness import EXAMPLES, relative
from tests.compiler.with_sets import SetCase
from tests.native.checks import interpreted, needs_a_compiler, run, unpadded, with_gradients, worst
from tests.training.with_sets import with_weights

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
TABLE, EXACT = ["table"], ["table", "exact"]


@contextmanager
def tried():
    """The forms that are called, in turn."""
    forms, bound = [], Function.bound

    def noted(function, *args):
        forms.append("table" if KNOT in function.program.work else "exact")
        return bound(function, *args)

    with patch.object(Function, "bound", noted):
        yield forms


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
        with tried() as forms:
            return run(self.native, self.case, batch, threads), forms

    def error(self, position, threads=1):
        batch = self.batch(position)
        found, tries = self(batch, threads)
        return worst(found, interpreted(self.case, batch, by_the_weights)), tries


@pytest.fixture(scope="module")
def smooth():
    return Potential(SMOOTH)


def points(count, size):
    """On a shaken grid, so that none is very close to another."""
    sites = np.indices((8, 9)).reshape(2, -1).T[:count]
    return size / 8 * (sites + np.random.default_rng(count).uniform(0, 0.3, sites.shape))


@pytest.mark.parametrize("threads", [1, 3])
def test_energies_forces_and_their_gradients_are_right_to_rounding(smooth, threads):
    error, tries = smooth.error(points(50, 2), threads)
    assert tries == TABLE
    assert error < 3e-5


def test_forces_are_as_good_with_a_table_as_without(smooth):
    batch = smooth.batch(points(70, 2))
    found, tries = smooth(batch)
    wanted = interpreted(smooth.case, batch, by_the_weights)
    assert tries == TABLE and relative(found["forces"], wanted["forces"]) < 2e-6


def test_quick_tables_give_a_gradient_that_is_good_for_training():
    error, tries = Potential(SMOOTH, quick=True).error(points(50, 2))
    assert tries == TABLE and error < 3e-5


def test_a_wider_range_gets_more_knots_and_one_too_wide_gets_none(smooth):
    error, tries = smooth.error(points(50, 120))
    assert tries == TABLE and error < 1e-4
    error, tries = smooth.error([*points(50, 2), (3000, 0)])
    assert tries == EXACT and error < 1e-4


def test_a_nan_is_not_lost_in_a_table(smooth):
    batch = smooth.batch(points(50, 2))
    batch["position"][7] = np.nan
    found, tries = smooth(batch)
    assert tries == EXACT
    assert np.isnan(found["energy"]).all() and np.isnan(found["forces"]).all()


def test_a_failed_call_leaves_no_trace_in_the_next(smooth):
    weights = {Role.WEIGHT.of(name): w for name, w in smooth.case.params.items()}
    near, far = (smooth.batch(points(50, size)) | weights for size in (2, 120))
    before, _, after = map(smooth.native, (near, far, near))
    assert all(np.array_equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize(
    ("basis", "activation", "has_table"),
    [
        ("bessel(d, 8, 5.0)*envelope(d, 5.0)", "silu", True),
        ("exp(-linear(d, 4*Scalar)**2)", "tanh", True),
        ("linear(d, 4*Scalar)", "relu", False),
        ("linear(d, 4*Scalar)", "elu", False),
        ("cos(linear(d, 4*Scalar))**1000", "silu", False),
    ],
)
def test_only_functions_whose_smoothness_can_be_bounded_get_a_table(basis, activation, has_table):
    graph = emlpc.compile_source(POTENTIAL.format(basis=basis, activation=activation)).network.graph
    assert tabulated_blocks(graph) and (tabulated_program(graph, None) is not None) == has_table


def test_there_is_no_table_under_a_second_derivative():
    assert tabulated_blocks(SetCase(SMOOTH, sizes=(1,)).graph)
    twice = SMOOTH[:-1] + "output stiff: V per Atom = grad(sum(inner(forces), Atom), position) }"
    assert not tabulated_blocks(SetCase(twice, sizes=(1,)).graph)


PROFILE = """model M over Trivial(1) {{
  set Node
  set Link from Node to Node
  input x: Scalar per Link
  output y: Scalar per Link = concat(x, {feature}) |> mlp(32) |> linear(Scalar)
  output rate: Scalar per Link = grad(sum(sum(y, Link), Node), x)
}}"""


def links(x):
    x = np.float32(x).astype(float)
    return {"Node_count": 1, "Link": np.zeros((len(x), 2), int), "x": x}


def exactly(model, params, sample):
    return emlpc.predict(model, {k: np.float64(w) for k, w in params.items()}, [sample], engine="native")[0]


@pytest.mark.parametrize(
    "feature",
    [
        "exp(-((x - 2.001953125)*1e4)**2)",
        *(
            pytest.param(feature, marks=pytest.mark.slow)
            for feature in (
                "relu(1 - abs(x - 2.001953125)*1e4)",
                "1e-16/((x - 2.001953125)**2 + 1e-8)**2",
                "tanh((x - 2.0018310546875)*1e4) - tanh((x - 2.0020751953125)*1e4)",
                "sign(x - 2.0018310546875) - sign(x - 2.0020751953125)",
            )
        ),
    ],
)
def test_a_feature_between_two_knots_is_not_lost(feature):
    model, params = with_weights(PROFILE.format(feature=feature), np.float32)
    sample = links([2.001953125, *np.linspace(1, 3, 1000)])
    with tried() as forms:
        [found] = emlpc.predict(model, params, [sample], engine="native")
    assert forms == EXACT
    np.testing.assert_allclose(found["y"], exactly(model, params, sample)["y"], atol=1e-4)


def test_a_kink_where_the_number_is_clipped_has_knots_on_each_side():
    model, params = with_weights(PROFILE.format(feature="sin(3*clip(x, 2.5, 9))"), np.float32)
    for low, high in (1, 3), (1, 2.5), (1, 2.501), (2.499, 4), (2.5, 4), (1, 2), (3, 4):
        sample = links([*np.linspace(low, high, 1500), *np.clip([2.4999998, 2.5], low, high)])
        with tried() as forms:
            [found] = emlpc.predict(model, params, [sample], engine="native")
        wanted = exactly(model, params, sample)
        assert forms == TABLE
        assert relative(found["y"], wanted["y"]) < 3e-6 and relative(found["rate"], wanted["rate"]) < 1e-5


def test_a_jump_at_the_largest_number_is_not_lost():
    model, params = with_weights(PROFILE.format(feature="sign(x - 7)"), np.float32)
    for low in 1.9, 2.05, 2.3, 2.5:  # from these, 127 equal steps end just short of 7 in float32
        sample = links(np.linspace(low, 7, 2040))
        [found] = emlpc.predict(model, params, [sample], engine="native")
        np.testing.assert_allclose(found["y"], exactly(model, params, sample)["y"], atol=1e-4)


@pytest.mark.parametrize("engine", ["native", "jax"])
def test_a_samples_result_is_the_same_alone_and_beside_outliers(engine):
    core, bump = "param(Scalar)*(1.5/x)**12", "exp(-(param(Scalar)*(x - 2))**2)"
    model, params = with_weights(PROFILE.format(feature=f"{core}, {bump}"), np.float32)
    rng, with_tables = np.random.default_rng(0), []
    for _ in range(60):
        drawn = {k: np.float32(w * rng.normal() * 10 ** rng.uniform(-1, 0.7)) for k, w in params.items()}
        low = rng.uniform(1, 2)
        own, others = (low + rng.uniform(0, 1.5, count) for count in (450, 1500))
        others[0] = rng.choice([-1, 1, 1, 1]) * 10 ** (rng.normal() * rng.choice([0.3, 3]))
        [alone] = emlpc.predict(model, drawn, [links(own)], engine=engine)
        with tried() as forms, np.errstate(all="ignore"):
            beside = emlpc.predict(model, drawn, [links(own), links(others)], engine=engine)[0]
        with_tables.append(forms == TABLE)
        wanted = exactly(model, drawn, links(own))
        near = np.abs(own[:, None] - own) < 0.1  # a value that passes through 0 has its neighbours' rounding
        for name in "y", "rate":
            size = (near * np.abs(wanted[name][:, 0])).max(1, keepdims=True)
            plain = (near * np.abs(alone[name] - wanted[name])[:, 0]).max(1, keepdims=True)
            assert (np.abs(beside[name] - alone[name]) <= 5e-5 * size + 5 * plain).all()
    assert engine == "jax" or 10 < sum(with_tables) < 50


def test_rounding_near_the_cutoff_does_not_fail_a_fine_table():
    model = emlpc.compile(EXAMPLES / "mace.emlp", width=4).only("forces")
    graph = model.network.graph
    tensors = in_order(tabulated_program(graph, None).outputs.values())
    ratios = [y.inputs[0] for y in tensors if y.op == t.Map("guard")]
    chain = {"species": ["C"] * 3, "position": np.outer([0, 2, 6.9995], [1, 0, 0]), "cell": 20 * np.eye(3)}
    interface = interface_of(graph)
    arrays = arrays_of(interface, samples_of(interface, [chain])) | {KNOTS: np.arange(1024.0)}
    machine = Interpreter(first_weights(graph.weights, 0), arrays, np.float32, {BATCH: 1})
    machine.run(in_order(ratios))
    assert max(machine.values[x] for x in ratios) <= 1


@pytest.mark.slow
def test_mace_has_tables_up_to_the_cutoff():
    model, params = with_weights((EXAMPLES / "mace.emlp").read_text(), np.float32)
    sites = 2.5 * np.indices((5, 5, 5)).reshape(3, -1).T  # second neighbours along an axis are at the cutoff
    position = sites + 1e-6 * np.random.default_rng(0).normal(size=sites.shape)
    position[0] += 0.3
    sample = {"species": ["C"] * 125, "position": position, "cell": 12.5 * np.eye(3)}
    with tried() as forms:
        [found] = emlpc.predict(model, params, [sample], engine="native")
    assert forms == TABLE and relative(found["forces"], exactly(model, params, sample)["forces"]) < 1e-4
