"""A compiler that expands layers otherwise than the one that saved a file resizes it rightly, or refuses."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import emlpc
from emlpc import solve
from emlpc.checkpoint.agreement import same_blocks, same_function
from emlpc.checkpoint.resize import released_expansions
from emlpc.checkpoint.spans import Space, same_factors, same_space
from emlpc.ir.bases import Dense, Irreducible, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Shape
from emlpc.layers import bilinear, norms
from emlpc.layers import products as product_layers
from tests.checkpoint.saved import FORMAT_2, RELEASED, outputs, random_weights
from tests.checkpoint.test_released import assert_gives, assert_samples_give, stored

PRODUCTS = """
    model Products(n = 4) over S(n)*O(2) {
      input x: V[0]*(V[1] + V[1]**2)
      let h = x |> linear(V[0]*(2*V[1] + V[1]**2))
      let p = product(h, h, V[0]*(V[1] + V[1]**2))
      output y: V[1]**2 + Scalar = concat(p, inner(p)) |> linear(V[1]**2 + Scalar)
    }"""


def mix_on_the_other_side_of_bilinear(patch):
    patch.setattr(bilinear, "_COUPLING_COST", -1e9)


def multiply_in_another_order(patch):
    patch.setattr(product_layers, "pairs_of", lambda *sides: reversed(list(product(*sides))))


def turned(elements):
    mixing = np.eye(len(elements)) + np.random.default_rng(0).uniform(size=(len(elements), len(elements)))
    return np.tensordot(mixing, elements, 1)


def another_basis(factor):
    match factor:
        case Partitions():
            return replace(factor, patterns=factor.patterns[::-1])
        case Stencil():
            return replace(factor, kernel=another_basis(factor.kernel))
        case Orbits():
            return replace(factor, index=factor.index.max() - factor.index, values=-2 * factor.values)
    return Dense(factor.inputs, factor.outputs, factor.fibre, turned(factor.dense()))


def choose_other_bases(patch):
    maps, couplings = solve.maps, solve.couplings

    def other_maps(*arguments):
        return [tuple(map(another_basis, basis[::-1])) for basis in maps(*arguments)[::-1]]

    patch.setattr(solve, "maps", other_maps)
    patch.setattr(solve, "couplings", lambda *fibres: turned(couplings(*fibres)))


def join_the_irreducibles(patch):
    """One slot for all of a weight's maps, where there was one for each irreducible."""
    maps = solve.maps

    def joined_maps(*arguments):
        bases = maps(*arguments)
        if len(bases) < 2 or not all(isinstance(basis[-1], Irreducible) for basis in bases):
            return bases
        *sites, last = bases[0]
        elements = np.concatenate([basis[-1].dense() for basis in bases])
        return [(*sites, Dense(last.inputs, last.outputs, last.fibre, elements))]

    patch.setattr(solve, "maps", joined_maps)


def assert_expands_otherwise(model):
    origin = model.network.origin
    today = emlpc.compile_source(origin.source.text, **origin.defines)
    assert not same_blocks(today.network.graph, model.network.graph)


@pytest.mark.parametrize(
    ("name", "change"), [("graph", mix_on_the_other_side_of_bilinear), ("gcnn", choose_other_bases)]
)
def test_a_released_file_gives_what_it_gave_at_another_size(name, change, monkeypatch):
    path = RELEASED / f"{name}.safetensors"
    change(monkeypatch)
    assert_expands_otherwise(emlpc.load(path)[0])
    wanted = stored(path)
    assert_gives(*emlpc.load(path, **wanted["resized"]), wanted["resized_x"], wanted["resized_y"])


def expand_norm_as(patch, factor):
    expand = norms.Norm.expand

    def scaled(self, b, node, xs):
        return {kind: b.combine((2 * factor, x), (-1.0, x)) for kind, x in expand(self, b, node, xs).items()}

    patch.setattr(norms.Norm, "expand", scaled)


def test_a_model_with_sets_takes_parameters_when_a_layer_expands_otherwise(monkeypatch):
    path = FORMAT_2 / "halfway.safetensors"
    wanted = json.loads(path.with_suffix(".json").read_text("utf-8"))
    expand_norm_as(monkeypatch, 1.0)
    assert_expands_otherwise(emlpc.load(path)[0])
    assert_samples_give(*emlpc.load(path, cutoff=3.0), wanted["resized_samples"], wanted["resized_outputs"])
    expand_norm_as(monkeypatch, 1.0001)
    with pytest.raises(emlpc.CompileError, match="its outputs would change"):
        emlpc.load(path, cutoff=3.0)


def test_a_norm_of_raw_data_keeps_the_epsilon_that_it_was_saved_with(tmp_path):
    text = "model M(n = 3) over S(n) { input x: 2*V output y: Scalar = rmsnorm(x) |> linear(Scalar) }"
    with released_expansions():
        model = emlpc.compile_source(text)
    assert_expands_otherwise(model)
    model.save(tmp_path / "m", params := random_weights(model))
    x = 1e-3 * np.random.default_rng(0).normal(size=(2, 2, 3))
    wanted = outputs(model, params, x.reshape(2, -1))
    assert_gives(*emlpc.load(tmp_path / "m", n=6), np.tile(x, 2).reshape(2, -1), wanted)


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    """A saved model, and its outputs on sets of 4. It pools by means, so a set taken twice gives the same."""
    model, path = emlpc.compile_source(PRODUCTS), tmp_path_factory.mktemp("products") / "m"
    model.save(path, random_weights(model))
    x = np.random.default_rng(0).normal(size=(3, model.input_rep.size))
    return path, np.tile(x, 2), outputs(model, random_weights(model), x)


@pytest.mark.parametrize(
    "changes",
    [[multiply_in_another_order, choose_other_bases], [join_the_irreducibles]],
    ids=["order and bases", "slots"],
)
def test_weights_keep_their_meaning_in_products(changes, products, monkeypatch):
    path, doubled_x, y = products
    for change in changes:
        change(monkeypatch)
    assert_expands_otherwise(emlpc.load(path)[0])
    assert_gives(*emlpc.load(path, n=8), doubled_x, y)


def test_a_layer_that_computes_something_else_is_refused_but_opens_at_its_own_size(monkeypatch):
    path = RELEASED / "graph.safetensors"
    monkeypatch.setattr(bilinear, "_SCALE", 0.1001)
    with pytest.raises(emlpc.CompileError, match="its outputs would change"):
        emlpc.load(path, n=8)
    assert same_blocks(emlpc.load(path, n=6)[0].network.graph, emlpc.load(path)[0].network.graph)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("concat(1e20*a, 1e-20*b)", "concat(1e20*a, 1.001e-20*b)", False),
        ("concat(1e20*a + b, a)", "concat(1e20*a + 2*b, a)", False),
        ("concat(0*a, b)", "concat((a + b) - b - a, b)", True),
        ("concat(log(-1 - a*a), b)", "concat(log(-2 - a*a), b)", False),
    ],
    ids=["small output", "small input", "cancellation", "never finite"],
)
def test_agreement_is_judged_on_each_coordinate_s_own_scale(first, second, same):
    text = "model M over SO(2) {{ input a: Scalar input b: Scalar output y: 2*Scalar = {} }}"
    graphs = [emlpc.compile_source(text.format(y)).network.graph for y in (first, second)]
    assert same_function(*graphs, {}) == same


def test_spaces_are_compared_by_span_alone():
    def space(n, *bases):
        return Space(Shape(1, (n,), 2), Shape(1, (n,), 2), bases)

    def sites(n, *patterns):
        return Partitions((0,), (0,), False, n, patterns)

    own, mean = (0, 0), (0, 1)
    identity, flip = (Dense((), (), True, np.diag([3.0, last])[None]) for last in (3.0, -3.0))
    whole = space(3, (sites(3, own, mean),))
    assert same_space(whole, space(500, (identity, sites(500, mean)), (sites(500, own),)))
    assert not same_space(whole, space(500, (flip, sites(500, mean)), (sites(500, own),)))


def test_orbits_are_the_same_space_only_with_the_same_supports_and_signs():
    def orbits(index, values):
        return (Orbits((), (), True, np.array([index]), np.array([values], float)),)

    first = orbits([0, 0, 1, 1], [1, -1, 1, 1])
    assert same_factors(first, orbits([1, 1, 0, 0], [-2, 2, 1, 1]))
    assert not same_factors(first, orbits([0, 0, 1, 1], [1, 1, 1, 1]))
    assert not same_factors(first, orbits([0, 1, 0, 1], [1, -1, 1, 1]))
    assert not same_factors(first, orbits([0, 0, 0, 0], [1, -1, 1, 1]))
