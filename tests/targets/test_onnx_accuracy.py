"""ONNX keeps the small values of activations, wherever they can matter."""

import numpy as np
import pytest
from scipy.special import erf, erfc, expit

import emlpc
from emlpc import pipeline
from tests.targets.programs import compiled

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

X = np.array([-80, -40, -20, -9, -1, -1e-3, -1e-7, -1e-20, 1e-20, 1e-7, 1e-3, 1, 9, 20, 80], np.float32)


def file_of(model, weights=None):
    return pipeline.emit(model.network.graph, "onnx", {}, weights)["model.onnx"]


def gelu(x):
    return x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("sigmoid(x)", expit),
        ("log(sigmoid(-abs(x)))", lambda x: -np.logaddexp(0, abs(x))),
        ("grad(log(sigmoid(-abs(x))), x)", lambda x: -np.sign(x) * expit(abs(x))),
        ("silu(x)", lambda x: x * expit(x)),
        ("gelu(x / 16)", lambda x: gelu(x / 16)),
        ("elu(x)", lambda x: np.where(x > 0, x, np.expm1(x))),
        ("tanh(x)", np.tanh),
        ("erf(x)", erf),
        ("erfc(x / 10)", lambda x: erfc(x / 10)),
        ("asinh(x)", np.arcsinh),
        ("log1p(abs(x))", lambda x: np.log1p(abs(x))),
        ("softplus(x)", lambda x: np.logaddexp(0, x)),
        ("grad(softplus(x), x)", expit),
        # With weights of 1: after the weights, or beside them.
        ("log(linear(sigmoid(-abs(x)), Scalar, bias=false))", lambda x: -np.logaddexp(0, abs(x))),
        ("linear(sigmoid(x) * exp(-x), Scalar, bias=false)", lambda x: expit(-x)),
    ],
)
def test_the_tails_are_right_to_a_relative_error(body, wanted):
    model = emlpc.compile_source(f"model M over Trivial(1) {{ input x: Scalar  output y: Scalar = {body} }}")
    ones = {name: np.ones(weight.shape) for name, weight in model.network.graph.weights.items()}
    [y] = onnxruntime.InferenceSession(file_of(model, ones)).run(["y"], {"x": X[:, None]})
    np.testing.assert_allclose(y[:, 0], wanted(X.astype(float)), rtol=1e-5)


def test_hidden_layers_keep_the_quick_operators():
    operators = {node.op_type for node in onnx.load_from_string(file_of(compiled("policy"))).graph.node}
    assert "Sigmoid" in operators and "Exp" not in operators
