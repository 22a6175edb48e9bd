"""The rows of the tables in from-e3nn.md and from-escnn.md, run beside those libraries."""

from importlib import import_module

import numpy as np
import pytest

import emlpc

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

rng = np.random.default_rng(0)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def o3(torch):
    return pytest.importorskip("e3nn.o3")


@pytest.fixture
def escnn(torch):
    pytest.importorskip("escnn")
    return import_module("escnn.nn"), import_module("escnn.gspaces").flipRot2dOnR2(4)


def model_of(inputs, result, body, group="O(3)"):
    ports = "".join(f"input {name}: {rep}\n" for name, rep in inputs.items())
    return emlpc.compile_source(f"model M over {group} {{\n{ports}output z: {result} = {body} }}")


def run(model, **inputs):
    weights = {name: rng.normal(size=weight.shape) for name, weight in model.network.graph.weights.items()}
    return emlpc.predict(model, weights, inputs)["z"]


def weight_count(model):
    return sum(np.prod(weight.shape) for weight in model.network.graph.weights.values())


def test_harmonics_agree_up_to_an_orthogonal_basis(o3, torch):
    x = rng.normal(size=(50, 3))
    ours = run(model_of({"x": "V"}, "Scalar + V + Harmonic(2)", "harmonics(x / norm(x), 2)"), x=x)
    theirs = o3.spherical_harmonics([0, 1, 2], torch.tensor(x), True, "component").numpy()
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], atol=1e-6)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-5)


def test_linear_and_fully_connected_products_have_as_many_weights(o3):
    irreps, R = "4x0e + 2x0o + 3x1o + 2x2e", "4*Scalar + 2*Det + 3*V + 2*Harmonic(2)"
    assert (
        weight_count(model_of({"x": R}, R, f"linear(x, {R}, bias=false)"))
        == o3.Linear(irreps, irreps).weight_numel
    )
    product = model_of({"x": R, "y": "2*Scalar + 2*V"}, R, f"linear(outer(x, y), {R}, bias=false)")
    assert weight_count(product) == o3.FullyConnectedTensorProduct(irreps, "2x0e + 2x1o", irreps).weight_numel


@pytest.mark.parametrize("copies", [1, 2])
def test_uvu(o3, torch, copies):
    paths = [(0, 0, 0, "uvu", True)]
    theirs = o3.TensorProduct(
        "4x1o", f"{copies}x1o", "4x1e", paths, shared_weights=False, internal_weights=False
    )
    x, y, w = (rng.normal(size=(5, size)) for size in (12, 3 * copies, 4 * copies))
    body = " + ".join(
        f"couple(x, y[{3 * v}:{3 * v + 3}], Det*V)*w[{4 * v}:{4 * v + 4}]" for v in range(copies)
    )
    model = model_of({"x": "4*V", "y": f"{copies}*V", "w": f"{4 * copies}*Scalar"}, "4*Det*V", body)
    ours = run(model, x=x, y=y, w=w.reshape(5, 4, copies).swapaxes(1, 2).reshape(5, -1))
    np.testing.assert_allclose(ours / np.sqrt(copies), theirs(*map(torch.tensor, (x, y, w))), atol=1e-5)


def test_elementwise_products(o3, torch):
    theirs = o3.ElementwiseTensorProduct("2x0e + 2x1o", "2x0e + 2x1o", ["0e", "1e"])
    body = "concat(couple(x[0:2], y[0:2], Scalar), couple(x[2:8], y[2:8], Scalar + Det*V))"
    model = model_of(dict.fromkeys("xy", "2*Scalar + 2*V"), "4*Scalar + 2*Det*V", body)
    x, y = rng.normal(size=(2, 5, 8))
    np.testing.assert_allclose(run(model, x=x, y=y), theirs(torch.tensor(x), torch.tensor(y)), atol=1e-5)


def test_the_radial_basis_and_network(o3, torch):
    d = np.array([0.5, 2.0, 5.0, 6.0])
    basis = import_module("e3nn.math").soft_one_hot_linspace(torch.tensor(d), 0.0, 5.0, 8, "bessel", False)
    np.testing.assert_allclose(
        run(model_of({"d": "Scalar"}, "8*Scalar", "bessel(d, 8, 5.0)"), d=d), basis, atol=1e-6
    )
    body = "x |> linear(16*Scalar, bias=false) |> silu |> linear(4*Scalar, bias=false)"
    network = model_of({"x": "8*Scalar"}, "4*Scalar", body)
    theirs = import_module("e3nn.nn").FullyConnectedNet([8, 16, 4], torch.nn.functional.silu)
    assert weight_count(network) == sum(weight.numel() for weight in theirs.parameters())
    assert not run(network, x=np.zeros((1, 8))).any()


def test_the_norm_and_the_gate_of_regular_fields(escnn, torch):
    nn, space = escnn
    fields = nn.FieldType(space, 3 * [space.regular_repr])
    x, s = rng.normal(size=(5, 24)), rng.normal(size=(5, 3))
    lengths = nn.NormPool(fields)(fields(torch.tensor(x)[..., None, None])).tensor
    model = model_of({"x": "3*Regular"}, "3*Scalar", "sqrt(sum(x*x, Regular))", "D(4)")
    np.testing.assert_allclose(run(model, x=x), lengths[..., 0, 0], atol=1e-5)

    both = nn.FieldType(space, 3 * [space.trivial_repr]) + fields
    gated = nn.GatedNonLinearity1(both, 3 * ["gate"] + 3 * ["gated"])
    torch.nn.init.zeros_(gated.bias)
    wanted = gated(both(torch.tensor(np.hstack([s, x]))[..., None, None])).tensor.detach()
    model = model_of({"x": "3*Regular", "s": "3*Scalar"}, "3*Regular", "x*sigmoid(s)", "D(4)")
    np.testing.assert_allclose(run(model, x=x, s=s), wanted[..., 0, 0], atol=1e-5)


@pytest.mark.parametrize("result", ["Regular", "V", "Scalar"])
def test_the_tensor_product_of_a_regular_field_has_as_many_weights(escnn, torch, result):
    torch.set_default_dtype(torch.float32)  # escnn's bases have no other
    nn, space = escnn
    out = {"Regular": space.regular_repr, "V": space.irrep(1, 1), "Scalar": space.trivial_repr}[result]
    theirs = nn.TensorProductModule(nn.FieldType(space, [space.regular_repr]), nn.FieldType(space, [out]))
    model = model_of({"x": "Regular"}, result, f"linear(outer(x, x), {result}, bias=false)", "D(4)")
    assert weight_count(model) == sum(weight.numel() for weight in theirs.parameters())
