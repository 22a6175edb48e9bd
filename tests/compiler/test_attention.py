"""`attention` over sets, edges and sites: against its formula and the oracle, at any magnitude."""

import numpy as np
import pytest
from scipy.special import softmax

import emlpc
from emlpc.diagnostics import Code
from emlpc.inference import running
from emlpc.ir.interpreter import interpret
from emlpc.ir.sizes import symbols
from emlpc.symmetries import Symmetry, as_given
from tests.compiler.harness import EXAMPLES, relative
from tests.compiler.interpreted import GROUPS, only_error, results, source
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.with_sets import SetCase

MINKOWSKI = np.array([1, -1, -1, -1])


def on_sets(group, rep, body, per="Node"):
    return f"""{GROUPS}model M over {group} {{
      set Node  set Other  set Link from Other to Node  set Pair = pairs(Node)
      set Every = pairs(Node, loops=true)
      rep H = {rep}
      input x: H per Node  input far: H per Other  input label: H per Link  input whole: H
      let h = {body}
      output y: typeof(h) per {per} = h
    }}"""


CASES = {
    "a plain set": ("Lorentz", "2*Scalar + 4*V", "attention(linear(x, H), x, linear(x, 2*V), Node, heads=2)"),
    "duals": ("GL(2)", "V + V.T + Scalar", "attention(x, linear(x, H.T), x, Node)"),
    "an antisymmetric form": ("Sp(1)", "2*V", "attention(x, linear(x, H), x, Node, heads=2)"),
    "units": ("Slow", "V*(2*Scalar) + 2*V.T", "attention(x, linear(x, H), x, Node, heads=2)"),
    "sites in an element": ("D(3)", "2*(Regular + V)", "attention(x, linear(x, H), x, Node, heads=2)"),
    "one number": ("O(2)", "V + Scalar", "attention(x[2:], x[2:], x[2:], Node)"),
    "one query": ("O(2)", "V", "attention(whole, x, concat(x, whole), Node)"),
    "listed edges": (
        "Lorentz",
        "2*Scalar + 2*V",
        "attention(x, far, label, Link, heads=2, bias=linear(label, 2*Scalar))",
    ),
    "pairs": ("O(2)", "V", "attention(x, linear(x, V), concat(x, whole), Pair)"),
    "a set with a bias": ("O(2)", "V", "attention(x, x, x, Node, bias=inner(source(x, Every)))"),
    "sites beside a set": ("S(3) * O(2)", "V", "attention(x, linear(x, V), x, V[0])"),
    "forces": ("O(2)", "2*V", "grad(sum(attention(x, x, x, Node, 2) |> inner |> linear(Scalar), Node), x)"),
    "forces along edges": ("O(2)", "V", "grad(sum(inner(attention(x, x, x, Pair)), Node), x)"),
}


def run(case, samples, dtype=float):
    batch = case.model.batch(samples)
    return batch.split(interpret(case.program(), case.params, batch.arrays, dtype))


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_oracle_and_commutes_with_the_group_and_with_reordering(name):
    case = SetCase(on_sets(*CASES[name]))
    assert case.interpreted_error() < 1e-10
    symmetry, sample = Symmetry(case.model, case.rng), case.samples[-1]
    orders = symmetry.orders(sample)
    plain, moved = run(case, [as_given(case.graph, x) for x in (sample, symmetry.moved(sample, orders))])
    assert plain["y"].any()
    assert relative(moved, symmetry.moved(plain, orders)) < 1e-8


@pytest.mark.parametrize(
    "name", ["a plain set", *(pytest.param(k, marks=pytest.mark.slow) for k in CASES if k != "a plain set")]
)
def test_two_derivatives_agree_with_the_oracle_and_padding_makes_no_nan(name):
    assert np.max(SetCase(on_sets(*CASES[name]), sizes=(3, 0, 1)).derivative_errors()) < 1e-9


PLAIN = """model M over Lorentz {
  set Node
  set Every = pairs(Node, loops=true)
  input q: 2*Scalar + 2*V per Node
  input k: 2*Scalar + 2*V per Node
  input v: 4*Scalar per Node
  output y: 4*Scalar per Node = attention(q, k, v, Node, heads=2)
  output along_edges: 4*Scalar per Node = attention(q, k, v, Every, heads=2)
}"""


def by_formula(q, k, v):
    heads = []
    for head in range(2):
        vector = slice(2 + 4 * head, 6 + 4 * head)
        scores = np.outer(q[:, head], k[:, head]) + (q[:, vector] * MINKOWSKI) @ k[:, vector].T
        heads.append(softmax(scores / np.sqrt(5), axis=1) @ v[:, 2 * head : 2 * head + 2])
    return np.hstack(heads)


@pytest.mark.parametrize(("size", "dtype"), [(1, float), (1e100, float), (1e15, np.float32)])
def test_it_is_its_formula_at_any_magnitude_and_beside_any_samples(size, dtype):
    case = SetCase(PLAIN)
    samples = [
        {name: case.rng.normal(size=(count, width)) for name, width in [("q", 10), ("k", 10), ("v", 4)]}
        for count in (3, 0, 11, 1, 5)
    ]
    samples[0]["q"][:, :2], samples[0]["k"][:, :2] = 9, -9  # every score is far below that of a zero key
    samples = [x | {"q": size * x["q"], "k": size * x["k"]} for x in samples]
    for sample, found in zip(samples, run(case, samples, dtype), strict=True):
        wanted = by_formula(**sample) if len(sample["v"]) else np.zeros((0, 4))
        for y in found.values():
            np.testing.assert_allclose(y, wanted, rtol=1e-12 if dtype is float else 1e-5)


@pytest.mark.parametrize(
    ("group", "rep", "body"),
    [
        ("S(4) * Lorentz", "2*V + 2*V[0]", "attention(x, linear(x, typeof(x)), x, V[0], heads=2)"),
        ("S(3)", "2*V", "attention(x, x, x, V, heads=2, bias=linear(x, 2*V**2))"),
        ("S(3)", "V**2 + V", "attention(x, linear(x, typeof(x)), x, V)"),
        ("S(2) * Z(3)", "V[1]*V[0] + V[0]*V[1]", "attention(x, linear(x, typeof(x)), x, V[0]*V[1])"),
        ("p4(3)", "V*Orientation", "attention(x, x, x, V, bias=param(V*V))"),
        ("S(3)", "V", "grad(linear(attention(x, x, x, V)**2, Scalar), x)"),
    ],
)
def test_over_a_group_s_own_sites(group, rep, body):
    assert results(group, rep, body)[1].any()


def test_a_bias_on_sites_has_a_row_for_each_query():
    x, y = results("S(3)", "3*V + V**2", "attention(x[:3], x[3:6], x[6:9], V, bias=x[9:])")
    for (q, k, v, *bias), found in zip(x.reshape(-1, 6, 3), y, strict=True):
        np.testing.assert_allclose(found, softmax(np.outer(q, k) + bias, axis=1) @ v, rtol=1e-12)


@pytest.mark.parametrize(
    "body",
    [
        "attention(x, linear(x, typeof(x)), x, setof(x), heads=2)",
        "grad(attention(x, x, x, setof(x)) |> inner |> linear(Scalar) |> sum(setof(x)), x)",
    ],
)
def test_over_the_cells_of_a_lattice(body):
    text = f"""model M over C(2) {{
      set Cell = lattice(2, 3)  input x: 2*Regular + 2*V per Cell  output y: typeof(x) per Cell = {body}
    }}"""
    assert LatticeCase(text).interpreted_error() < 1e-10


def test_a_checkpoint_predicts_one_large_sample_apart_from_many_small_ones(tmp_path, monkeypatch):
    case = SetCase(on_sets("O(2)", "V", "attention(x, linear(x, V), x, Node)"), sizes=(3, 100))
    case.model.save(tmp_path / "saved.safetensors", case.params)
    small, large = (as_given(case.graph, x) for x in case.samples)
    tables, join = [], running.arrays_of

    def watched(*arguments):
        arrays = join(*arguments)
        tables.append(arrays["Node.table.members"].shape)
        return arrays

    monkeypatch.setattr(running, "arrays_of", watched)
    found = emlpc.predict(*emlpc.load(tmp_path / "saved.safetensors"), [large, *[small] * 200], engine="jax")
    assert relative(found[:2], [case.reference(case.params, x) for x in case.samples[::-1]]) < 1e-12
    assert tables == [(256, 8), (8, 128)]


def test_the_tagger_makes_no_edges_and_is_finite_at_a_thousand_times_the_momenta():
    case = SetCase(EXAMPLES / "tagger.emlp")
    assert list(case.graph.sets) == ["Particle"]
    shapes = {tuple(map(str, symbols(statement.tensor.shape))) for statement in case.program().statements}
    assert ("Particle.table", "Particle.slot", "Particle.slot") in shapes
    jets = []
    for count in 20, 1, 0, 7:
        momentum = 50 * case.rng.normal(size=(count, 3))
        jets.append(np.hstack([np.linalg.norm(momentum, axis=1, keepdims=True), momentum]))  # massless
    found = run(case, [{"momentum": 1000 * jet} for jet in jets], np.float32)
    assert np.isfinite([y["label"] for y in found]).all()


@pytest.mark.parametrize(
    ("group", "rep", "body", "code", "why", "mended"),
    [
        (
            "O(3)",
            "4*Scalar + 3*V",
            "attention(x, x, x, Node, heads=2)",
            Code.COPIES,
            "linear(4*Scalar + 4*V)",
            "attention(linear(x, 4*Scalar + 4*V), linear(x, 4*Scalar + 4*V), x[:10], Node, heads=2)",
        ),
        (
            "O(3)",
            "2*V",
            "attention(x, x, x[3:], Node, 2)",
            Code.COPIES,
            "heads=1",
            "attention(x, x, x[3:], Node)",
        ),
        (
            "O(3)",
            "2*V",
            "attention(x, x[3:], x, Node)",
            Code.REP_MISMATCH,
            "linear(2*V)",
            "attention(x, x, x, Node)",
        ),
        (
            "GL(2)",
            "V + V.T",
            "attention(x, x, x, Node)",
            Code.NOT_ORTHOGONAL,
            "linear(V.T + V)",
            "attention(x, linear(x, V.T + V), x, Node)",
        ),
        (
            "O(3)",
            "V",
            "attention(x, x, x, Node, bias=norm(x))",
            Code.SETS,
            "pairs(Node, loops=true)",
            "attention(x, x, x, Node, bias=source(norm(x), pairs(Node, loops=true)))",
        ),
        (
            "O(3)",
            "V",
            "attention(x, far, far, Link, bias=label)",
            Code.REP_MISMATCH,
            "linear(Scalar)",
            "attention(x, far, far, Link, bias=linear(norm(label), Scalar))",
        ),
        ("O(3)", "V", "attention(x, x, far, Link)", Code.SETS, "per `Other`", "attention(x, far, far, Link)"),
        ("O(3)", "V", "max(x, Node)", Code.NOT_POINTWISE, "`norm`", "max(norm(x), Node)"),
    ],
)
def test_a_use_with_no_equivariant_meaning_says_why(group, rep, body, code, why, mended):
    found, words = only_error(on_sets(group, rep, body))
    assert found == code and why in words
    assert SetCase(on_sets(group, rep, mended)).interpreted_error() < 1e-10


def test_points_and_missing_sites_are_refused():
    points = "model M over O(3) { set A  input x: Point(V) per A  output y: V per A = attention(x, x, x, A) }"
    assert only_error(points)[0] == Code.POINT
    assert only_error(source("S(3)", "V + Scalar", "attention(x, x, x, V)"))[0] == Code.SITES
    emlpc.compile_source(source("S(3)", "V + Scalar", "attention(x[:3], x[:3], x[:3], V)"))
