"""The table of weights: its names, shapes and initial scales."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from tests.compiler.harness import EXAMPLES, program, quickly

KEY = 0


def initial(model, dtype=np.float32):
    return model.init(jax.random.key(KEY), dtype)


def rms(model, params, samples=8):
    x = np.random.default_rng(0).normal(size=(samples, model.input_rep.size))
    return float(np.sqrt(np.mean(np.square(quickly(model.apply)(params, x)))))


STACKS = {
    "graph": ("S(n)", "4*V**2", "16*V**2", "repeat 3 { linear(H) |> relu } |> linear(H)"),
    "cloud": (
        "S(n) * O(3)",
        "4*V + 4*V[0]",
        "32*V[0] + 16*V",
        "repeat 3 { linear(gated(H)) |> gate(H) } |> linear(H)",
    ),
}


@pytest.mark.parametrize("name", STACKS)
def test_weights_made_for_16_sites_serve_200_and_start_near_1(name):
    group, rep, hidden, stack = STACKS[name]
    source = (
        f"model M(n = 16) over {group} {{ rep H = {hidden}  input x: {rep}  output y: H = x |> {stack} }}"
    )
    small, large = emlpc.compile_source(source), emlpc.compile_source(source, n=200)
    params = initial(small)
    assert all(np.array_equal(weight, params[name]) for name, weight in initial(large).items())
    assert 0.3 < rms(small, params, 2) < 3
    assert 0.3 < rms(large, params, 1) < 3


@pytest.mark.parametrize(
    ("group", "rep", "hidden", "layer"),
    [
        ("O(3)", "5*Scalar + 5*V", "102*Scalar + 34*V", "emlp(H)"),
        ("O(5)", "2*V", "134*Scalar + 25*V", "emlp(H)"),
        ("D(6)", "4*V", "16*Regular", "linear(H) |> silu"),
        ("p4(8)", "V", "8*V*Orientation", "linear(H, support=3) |> relu"),
        ("Trivial(1)", "10*Scalar", "128*Scalar", "mlp(128)"),
    ],
)
def test_activations_start_near_1(group, rep, hidden, layer):
    source = f"rep H = {hidden}\n" + program(group, rep, "H", f"x |> repeat 4 {{ {layer} }} |> linear(H)")
    model = emlpc.compile_source(source)
    assert 0.3 < rms(model, initial(model), 64) < 3


def test_copies_share_one_basis_and_nothing_dense_is_stored():
    model = emlpc.compile_source(program("SO(3)", "128*V", "128*V", "linear(x, 128*V)"))
    assert [weight.shape for weight in initial(model).values()] == [(128, 1, 128)]
    assert len(pipeline.emit(model.network.graph)["constants.npz"]) < 1000


def test_many_sites_stay_symbolic():
    files = pipeline.emit(emlpc.compile(EXAMPLES / "cloud.emlp", n=10**5).network.graph)
    own = "__init__.py", "constants.npz", "_gpu.py", "gpu_constants.npz"  # the rest are in every package
    assert sum(len(files[name]) for name in own) < 25_000


def test_equal_types_have_the_same_weights():
    apart, whole = (
        initial(emlpc.compile_source(program("O(3)", rep, "V", "linear(x, V)")))
        for rep in ("2*V + 7*V.T", "9*V")
    )
    assert list(apart) == list(whole) == ["y/linear0/V->V"]
    assert np.array_equal(*apart.values(), *whole.values())


def test_a_weight_depends_on_its_name_and_the_key_alone():
    def weights(extra, key=KEY):
        source = f"model M over O(2) {{ input x: 3*V  {extra}  output y: 2*V = linear(x, 2*V) }}"
        return emlpc.compile_source(source).init(jax.random.key(key))["y/linear0/V->V"]

    assert np.array_equal(weights(""), weights("output z: V = linear(x, V)"))
    assert not np.array_equal(weights(""), weights("", KEY + 1))


def test_dead_blocks_have_no_weights():
    source = program("O(3)", "2*V", "V", "x |> linear(4*V + 4*V**2 + 4*Det) |> linear(V)")
    assert list(initial(emlpc.compile_source(source))) == ["y/linear0/V->V", "y/linear1/V->V"]
