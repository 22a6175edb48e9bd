"""`divergence`, `reverse` and `Batch.replace`, as a user meets them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.verify import perturbed
from tests.compiler.harness import EXAMPLES, quickly, relative
from tests.compiler.interpreted import only_error
from tests.native.checks import needs_a_compiler

FIELD = """model Field over O(2) {
  set Body
  input kind: OneOf(["a", "b"]) per Body
  input position: Point(V) per Body
  input time: Scalar
  set Pair = pairs(Body)
  let apart = source(position, Pair) - target(position, Pair)
  let strength = concat(inner(apart), source(kind, Pair), time) |> mlp(4) |> linear(Scalar)
  output drift: V per Body = sum(apart*(strength + 2*reverse(strength, Pair)), Pair)
  output expansion: Scalar = divergence(drift, position)
  output centre: Point(V) = mean(position, Body)
}"""

CRYSTAL = """model Crystal over O(2) {
  set Atom
  input position: Point(V) per Atom
  input cell: 2*V
  set Bond = neighbours(position, 1.3, cell)
  output energy: Scalar = sum(sum(exp(-inner(offsets(Bond))), Bond), Atom)
  output forces: V per Atom = -grad(energy, position)
}"""


def bodies(rng, *counts, spread=1.0, far=0.0):
    return [
        {"kind": rng.choice(["a", "b"], n), "position": far + spread * rng.normal(size=(n, 2)), "time": 0.5}
        for n in counts
    ]


@pytest.fixture(scope="module")
def field():
    model = emlpc.compile_source(FIELD)
    return model, perturbed(model, np.random.default_rng(0), float)


def assert_is_the_trace(model, params, samples, found):
    batch = model.batch(samples)
    position, ends = np.concatenate([x["position"] for x in samples]), [len(x["kind"]) for x in samples]

    def drift(position):
        return model.apply(params, batch.replace(position=position))["drift"][: len(position)]

    diagonal = np.einsum("ixix->i", quickly(jax.jacfwd(drift))(position))
    wanted = [part.sum() for part in np.split(diagonal, np.cumsum(ends)[:-1])]
    assert relative([y["expansion"] for y in found], wanted) < 1e-9


@pytest.mark.parametrize(
    "engine", [pytest.param("jax", marks=pytest.mark.slow), pytest.param("native", marks=needs_a_compiler)]
)
def test_a_trained_divergence_is_the_trace_in_the_datas_units(field, engine):
    rng = np.random.default_rng(1)
    samples = bodies(rng, 3, 5, 1, 2, spread=40.0)
    data = [x | {"drift": 1e-3 * rng.normal(size=x["position"].shape), "expansion": 1e-5} for x in samples]
    settings = {"epochs": 2, "batch": 2, "validation": 0, "dtype": "float64", "progress": False}
    model, params = emlpc.fit(field[0], data, engine=engine, **settings)
    assert any(np.ravel(scaler.scale)[0] != 1 for scaler in model.network.scalers.values())
    assert_is_the_trace(model, params, samples, emlpc.predict(model, params, samples, engine=engine))


@needs_a_compiler
@pytest.mark.slow
def test_native_code_takes_a_replaced_batch_under_jit_and_grad(field):
    model, params = field
    batch = model.batch(bodies(np.random.default_rng(2), 3, 1, 5))
    position = np.random.default_rng(3).normal(size=(9, 2))

    def both(apply):
        def loss(position, batch):
            y = apply(params, batch.replace(position=position))
            return jnp.sin(y["expansion"]).sum() + jnp.sin(y["drift"]).sum()

        return quickly(jax.value_and_grad(loss))(position, batch)

    assert relative(both(model.native().apply), both(model.apply)) < 1e-11


def test_a_replaced_batch_is_the_batch_of_the_new_values(field):
    """The old samples lie so far away that they were moved."""
    (model, params), rng = field, np.random.default_rng(4)
    old, new = (bodies(rng, 2, 3, far=1e3) for _ in range(2))
    values = {name: np.concatenate([x[name] for x in new]) for name in ("kind", "position")}
    apply, batch = quickly(model.apply), model.batch(old)
    wanted = apply(params, model.batch([x | {"time": 2.0} for x in new]))
    assert relative(apply(params, batch.replace(time=2, **values)), wanted) < 1e-11

    def traced(batch, position, time):
        return model.apply(params, batch.replace(position=position, time=time))

    batch = batch.replace(kind=values["kind"])
    assert relative(quickly(traced)(batch, values["position"], 2.0), wanted) < 1e-11


@pytest.mark.parametrize("images", [0, 20])
def test_edges_stay_and_their_offsets_follow_the_positions_and_the_cell(images):
    model, cell = emlpc.compile_source(CRYSTAL), np.array([[1.1, 0.1], [0.0, 1.6]])
    position = np.array([[0.1, 0.2], [0.5 + 1.1 * images, 0.9 + 0.1 * images]])
    batch, apply = model.batch([{"position": position, "cell": cell}]), quickly(model.apply)
    strain = np.array([[1.001, 0.002], [0, 0.999]])
    for values in (
        {"position": position + np.eye(2) / 100},
        {"position": position @ strain, "cell": cell @ strain},
    ):
        wanted = apply({}, model.batch([{"cell": cell} | values]))
        assert relative(apply({}, batch.replace(**values)), wanted) < 1e-12


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"place": 0.0}, "no input `place`"),
        ({"position": np.zeros((4, 2))}, "4 rows, but the batch has 5"),
        ({"position": np.zeros((2, 5))}, "2 real numbers in a row"),
        ({"kind": ["a", "b", "c", "a", "a"]}, "'c', which is no label"),
    ],
)
def test_values_that_do_not_fit_the_batch_are_refused(field, values, words):
    with pytest.raises(ValueError, match=words):
        field[0].batch(bodies(np.random.default_rng(0), 2, 3)).replace(**values)


def test_a_divergence_that_would_fill_the_memory_is_refused(field):
    samples = bodies(np.random.default_rng(0), 2, 470)
    with pytest.raises(ValueError, match=r"sample 1: a `divergence` over its 470 elements"):
        field[0].batch(samples)
    field[0].only("drift").batch(samples)


def test_pytorch_replaces_too_and_refuses_an_edge_without_its_opposite(field):
    torch, (model, params) = pytest.importorskip("torch"), field
    package = import_package(pipeline.emit(model.network.graph, "torch", trained=params))
    net, batch = package.Model(dtype=torch.float64), package.batch(bodies(np.random.default_rng(5), 3))
    position = torch.arange(6.0).double().sin().reshape(3, 2)
    jacobian = torch.autograd.functional.jacobian(lambda x: net(batch.replace(position=x))["drift"], position)
    found = net(batch.replace(position=position, time=0.5))["expansion"].item()
    assert found == pytest.approx(torch.einsum("ixix", jacobian).item(), rel=1e-11)
    with pytest.raises(ValueError, match="lacks its opposite"):
        net(batch | {"Pair_index": batch["Pair_index"][:, 1:]})


def test_the_hamiltonian_is_symmetric_for_all_weights():
    model, rng = emlpc.compile(EXAMPLES / "hopping.emlp"), np.random.default_rng(0)
    sample = {"species": ["H", "O"], "position": rng.random((2, 3)), "cell": np.diag([2.5, 3.9, 0])}
    batch = model.batch([sample])
    [y] = batch.split(quickly(model.apply)(perturbed(model, rng, float), batch))
    edges = [
        (*ends, *shift) for ends, shift in zip(y["Bond"].tolist(), y["Bond_shift"].tolist(), strict=True)
    ]
    opposites = [edges.index((j, i, -a, -b, -c)) for i, j, a, b, c in edges]
    blocks = y["hopping"].reshape(-1, 10, 10)
    assert relative(blocks[opposites], blocks.mT) < 1e-14 < 0.1 < relative(blocks, blocks.mT)


@pytest.mark.parametrize(
    ("value", "code", "words"),
    [
        ("sum(sum(reverse(source(q, Link), Link), Link), Body)", "E0320", "`pairs` and `neighbours` do"),
        ("sum(sum(reverse(q, Pair), Pair), Body)", "E0320", "`reverse(x, Pair)` takes"),
        ("divergence(q, v)", "E0301", "linear(V)"),
        ("divergence(v, 2*v)", "E0309", "name the value with `let`"),
        ("divergence(source(v, Pair), v)", "E0320", "first argument"),
        ("divergence(v*divergence(v*inner(v), v), v)", "E0309", "through another"),
    ],
)
def test_what_is_refused(value, code, words):
    found, text = only_error(f"""model M over O(2) {{
      set Body  set Link from Body to Body  set Pair = pairs(Body)
      input q: Scalar per Body  input v: V per Body
      output y: Scalar = {value}
    }}""")
    assert found == code and words in text
