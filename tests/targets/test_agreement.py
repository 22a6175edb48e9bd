"""The targets compute the same function. They share one file so that they share JAX's results."""

from typing import get_args

import numpy as np
import pytest

from emlpc import pipeline
from emlpc.ir import tensors as tensor
from tests.targets.c_programs import CProgram
from tests.targets.cases import EVERY, case, flat, relative
from tests.targets.programs import MODELS, SOURCES


@pytest.mark.parametrize(("name", "full"), EVERY)
def test_torch_agrees_with_jax_in_values_and_gradients(name, full):
    torch, c = pytest.importorskip("torch"), case(name, full)
    assert c.error(c.torch_package.Model().eval()(c.x).detach().numpy()) < 1e-5

    net, x = c.torch_package.Model(dtype=torch.float64).eval(), torch.tensor(c.x, requires_grad=True)
    y = net(x)
    y.backward(torch.tensor(c.probe))
    wanted, by_weight, by_input = c.double
    assert relative(y.detach().numpy(), wanted) < 1e-12
    assert relative(x.grad.numpy(), by_input) < 1e-9
    found = {name: w.grad.numpy() for name, w in net.named_parameters()}
    assert found.keys() == by_weight.keys()
    assert relative(flat([[], *found.values()]), flat([[], *map(by_weight.get, found)])) < 1e-9
    assert net(x[:0]).shape == (0, y.shape[1])


@pytest.mark.parametrize(("name", "full"), EVERY)
def test_onnx_passes_the_checker_and_agrees_with_jax_at_any_batch_size(name, full):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    c = case(name, full)
    file = c.files("onnx")["model.onnx"]
    onnx.checker.check_model(file, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(file, options)

    def run(x):
        return session.run(["y"], {"x": x.astype(np.float32)})[0]

    assert c.error(run(c.x)) < 1e-5
    assert c.error(np.concatenate([run(x) for x in np.split(c.x, [0, 1, 3])])) < 1e-5


@pytest.mark.parametrize(
    ("name", "full"),
    [
        *((name, False) for name in ("functions", "actor", "ethanol")),
        *(pytest.param(name, name in MODELS, marks=pytest.mark.slow) for name in [*MODELS, *SOURCES]),
    ],
)
def test_c_compiles_without_warnings_and_agrees_with_jax_row_by_row_and_in_tiles(name, full, tmp_path):
    c = case(name, full)
    program = CProgram(tmp_path, c.model, c.params, flags=("-O1", "-march=native"))
    assert c.error(program(c.x)) < 1e-5
    assert c.error(program(np.tile(c.x, (7, 1)))[-5:]) < 1e-5


@pytest.mark.parametrize("target", ["torch", "onnx"])
def test_the_small_programs_hold_every_op(target):
    ops = [
        s.tensor.op
        for name in SOURCES
        for s in pipeline.tensor_program(case(name).model.network.graph, target).statements
    ]
    assert {type(op) for op in ops} == set(get_args(tensor.TensorOp)) - {tensor.Variable, tensor.Coupling}
    assert {tensor.Map("step"), tensor.Map("sign")} <= set(ops)
