"""Models with sets: against the oracle, under their symmetries, and whatever their batch."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir import tensors as t
from emlpc.lower.regroup import fold_products, merge_products
from emlpc.samples.joining import Batch
from emlpc.symmetries import as_given
from emlpc.verify import measure
from tests.compiler.harness import quickly, relative, with_passes
from tests.compiler.with_sets import SetCase

POINTS = "set Atom  input position: Point(V) per Atom"
ATOMS = POINTS + '  input species: OneOf(["H", "C", "O"]) per Atom'

MODELS = {
    "a periodic potential": f"""model M over O(3) {{ {ATOMS}
      input cell: 3*V
      set Bond = neighbours(position, 2.0, cell)
      let d = norm(offsets(Bond))
      let h = linear(species, 3*Scalar)
      let heard = sum(concat(source(h, Bond), target(species, Bond), 1/d, log(d)) |> mlp(3), Bond)
      output energy: Scalar = sum(linear(sin(heard), Scalar, by=species), Atom)
      output forces: V per Atom = -grad(energy, position)
      output pulls: V per Bond = grad(energy, offsets(Bond))
    }}""",
    "stress through offsets": f"""model M over O(2) {{ {POINTS}
      input cell: 2*V
      set Bond = neighbours(position, 1.5, cell)
      let energy = sum(sin(sum(exp(-norm(offsets(Bond))), Bond)) |> linear(Scalar), Atom)
      output strain: V**2 = stress(energy, Bond)
    }}""",
    "stress through the cell too": f"""model M over O(2) {{ {POINTS}
      input cell: 2*V
      set Bond = neighbours(position, 1.5, cell)
      let energy = sum(sum(norm(offsets(Bond)), Bond), Atom) + linear(sin(inner(cell)), Scalar)
      output strain: V**2 = stress(energy, Bond)
    }}""",
    "points": f"""model M over SO(2) {{ {ATOMS}
      set Pair = pairs(Atom)
      set Near = nearest(position, 2)
      let apart = source(position, Pair) - target(position, Pair)
      let arm = position - mean(position, Atom)
      output later: Point(V) per Atom = position + mean(apart/norm(apart), Pair) + linear(arm, V, by=species)
      output spread: Scalar per Near = norm(offsets(Near))*count(Atom) / target(count(Near), Near)
    }}""",
    "a listed graph": """model M over Trivial(1) {
      set Paper
      set Author
      set Wrote from Author to Paper
      input words: 3*Scalar per Paper
      input rank: OneOf(4) per Author
      input share: Scalar per Wrote
      input year: Scalar
      let score = concat(source(rank, Wrote), target(words, Wrote), share, year) |> linear(2*Scalar)
      output attention: 2*Scalar per Wrote = softmax(score, Wrote)
      output topic: OneOf(["a", "b"]) per Paper = max(score, Wrote)
        + layernorm(linear(words, 2*Scalar), over=Paper)
      output best: 3*Scalar = max(softmax(words), Paper)
    }""",
    "sets beside sites": """model M over S(3) * Lorentz {
      set Jet
      input p: V per Jet
      input kind: OneOf(2)
      let own = pairs(Jet, loops=true)
      let s = inner(source(p, own), target(p, own))
      let w = softmax(s, V[0])*layernorm(s, over=V[0]) + softmax(s, own)*max(s, V[0])
      output y: V + V[1] per Jet = product(sum(w*source(p, own), own), p, V[0], by=kind)*p
        |> linear(V + V[1], by=kind)
    }""",
    "opposite edges": f"""model M over O(2) {{ {POINTS}
      input cell: 2*V
      set Bond = neighbours(position, 1.5, cell)
      set Pair = pairs(Atom, loops=true)
      let h = sum(linear(norm(offsets(Bond)), Scalar), Bond)
      let message = source(h, Bond)*offsets(Bond)
      output back: V per Bond = reverse(message, Bond)
      let energy = sum(sum(sin(inner(back, message)), Bond), Atom)
      output forces: V per Atom = -grad(energy, position)
      output swapped: Scalar per Pair = reverse(source(h, Pair) + count(Atom), Pair)
    }}""",
    "divergences": f"""model M over O(2) {{ {ATOMS}
      input field: V
      set Pair = pairs(Atom)
      set Link from Atom to Atom
      input pull: V per Link
      let arm = position - mean(position, Atom) + field
      let apart = source(arm, Pair) - target(arm, Pair)
      let near = mean(reverse(tanh(linear(inner(apart, source(arm, Pair)), Scalar))*apart, Pair), Pair)
      let v = attention(near, arm, linear(near, V, by=species), Atom) + sum(source(arm, Link), Link)
      output of_atoms: Scalar = divergence(v*max(inner(v), Atom), position)
      output of_links: Scalar = divergence(source(sum(pull*inner(pull), Link), Link)*sum(norm(v), Atom), pull)
      output of_field: Scalar = divergence(sum(v, Atom), field)
    }}""",
    "many labels": """model M over O(3) {
      set Atom
      input species: OneOf(100) per Atom
      input x: 2*V + 3*Scalar + V**2 per Atom
      output y: V + 2*Scalar + V**2 per Atom = concat(x, species) |> linear(V + 2*Scalar + V**2, by=species)
    }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_values_agree_with_the_oracle_on_empty_lone_and_larger_sets(name):
    case = SetCase(MODELS[name])
    assert not case.model.warnings
    assert case.interpreted_error() < 1e-10
    assert case.interpreted_error(**with_passes(fold_products, merge_products, graph_passes=())) < 1e-10
    assert case.symmetry_error() < 1e-10


def slow_but(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in MODELS]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("a periodic potential", (2, 0)),
        *(pytest.param(name, (3, 0, 1), marks=pytest.mark.slow) for name in MODELS),
    ],
)
def test_two_derivatives_agree_with_the_oracle_and_padding_makes_no_nan(name, sizes):
    assert np.max(SetCase(MODELS[name], sizes=sizes).derivative_errors()) < 1e-9


@pytest.mark.parametrize("name", slow_but("points"))
def test_verify_finds_no_error(name):
    assert measure(emlpc.compile_source(MODELS[name]), elements=3, samples=3).error < 1e-10


def test_a_result_does_not_depend_on_its_batch():
    case = SetCase(MODELS["a periodic potential"])
    together = case.batch.split(quickly(case.model.apply)(case.params, case.batch))
    batch = case.model.batch([as_given(case.graph, case.samples[0])])
    [alone] = batch.split(quickly(case.model.apply)(case.params, batch))
    assert relative(alone, together[0]) < 1e-13
    assert together[1]["energy"] == 0 and together[1]["forces"].shape == (0, 3)


def test_verify_notices_a_model_that_depends_on_the_origin_or_on_the_order(monkeypatch):
    model = emlpc.compile_source(MODELS["points"]).only("later")
    apply = model.apply
    for spoil in (lambda y: 2 * y, lambda y: y.at[0].set(y[1])):
        spoilt = property(lambda _, spoil=spoil: lambda *args: jax.tree.map(spoil, apply(*args)))
        monkeypatch.setattr(emlpc.Model, "apply", spoilt)
        assert measure(model, elements=3, samples=2).error > 1e-3


def test_softmax_is_safe_at_any_magnitude_and_ties_share_a_maximum():
    model = emlpc.compile_source("""model M over Trivial(1) {
      set A
      input x: Scalar per A
      output p: Scalar per A = softmax(x, A)
      output slope: Scalar per A = grad(max(x, A), x)
    }""")
    batch = model.batch([{"x": [1e30, 1e30, -1e30]}, {"x": [-1e4, -2e4]}])
    first, second = batch.split(model.apply({}, batch))
    for name in "p", "slope":
        assert first[name].ravel().tolist() == [0.5, 0.5, 0] and second[name].ravel().tolist() == [1, 0]


def test_a_hundred_labels_cost_no_more_for_each_element_than_two():
    def widths(labels):
        source = f"""model M over O(3) {{
          set Atom
          input species: OneOf({labels}) per Atom
          input x: 4*Scalar per Atom
          output y: 8*Scalar per Atom = linear(concat(species, x), 8*Scalar)
        }}"""
        return [s.tensor.shape for s in SetCase(source).program().on_data]

    assert widths(100) == widths(2)


def test_a_linear_layer_on_an_edges_ends_is_computed_on_the_elements():
    case = SetCase("""model M over O(3) {
      set Atom
      input h: 16*Scalar per Atom
      set Pair = pairs(Atom)
      output y: 16*Scalar per Pair = linear(concat(source(h, Pair), target(h, Pair)), 16*Scalar)
    }""")
    products = [s.tensor for s in case.program().statements if isinstance(s.tensor.op, t.Einsum)]
    assert [str(product.shape) for product in products] == ["(Atom, 16)"] * 2
    assert case.interpreted_error() < 1e-12


def test_dropout_is_drawn_for_each_element():
    model = emlpc.compile_source(
        "model M over O(2) { set A  input x: V per A  output y: V per A = dropout(x, 0.5) }"
    )
    y = model.apply({}, model.batch([{"x": np.ones((64, 2))}]), key=jax.random.key(0))["y"]
    assert set(map(tuple, y.tolist())) == {(0, 0), (2, 2)}


def test_only_keeps_the_weights_and_drops_the_sets_that_it_does_not_need():
    case = SetCase(MODELS["points"])
    part = case.model.only("later")
    assert list(part.outputs) == ["later"] and list(part.network.graph.sets) == ["Atom", "Pair"]
    whole = case.model.apply(case.params, case.batch)
    np.testing.assert_allclose(part.apply(case.params, Batch(case.batch.arrays))["later"], whole["later"])
    with pytest.raises(ValueError, match="some of the outputs"):
        case.model.only("sooner")


def test_a_mean_of_no_points_is_refused_only_where_it_would_reach_an_output():
    empty = {"species": [], "position": np.zeros((0, 2))}
    emlpc.compile_source(MODELS["points"]).batch([empty])
    centre = emlpc.compile_source(
        f"model M over O(2) {{ {ATOMS} output c: Point(V) = mean(position, Atom) }}"
    )
    with pytest.raises(ValueError, match="sample 0: `Atom` is empty"):
        centre.batch([empty])


@pytest.mark.parametrize("name", ["a periodic potential", "a listed graph", "points"])
def test_a_checkpoint_keeps_the_sets(name, tmp_path):
    case = SetCase(MODELS[name])
    case.model.save(tmp_path / "m", case.params)
    loaded, _ = emlpc.load(tmp_path / "m")
    assert emlpc.pipeline.emit(loaded.network.graph) == emlpc.pipeline.emit(case.graph)


def test_labels_and_defaults_without_sets():
    model = emlpc.compile_source("""model M over O(2) {
      input kind: OneOf(["a", "b", "c"])
      input up: V = [0, 2]
      output y: V = linear(up, V, by=kind)
    }""")
    params = {"y/linear0/V->V": np.arange(1.0, 4).reshape(3, 1, 1)}
    y = np.asarray(model.apply(params, np.array([[0, 0, 2], [2, 0, 2], [3, 0, 2], [0.5, 0, 2]])))
    np.testing.assert_allclose(y[1], 3 * y[0])
    assert y[0, 1] and np.isnan(y[2:]).all()  # no label has those indices
    np.testing.assert_array_equal(model.apply(params, {"kind": np.array([[0], [2]])})["y"], y[:2])
