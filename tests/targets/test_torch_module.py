"""The emitted `Model` behaves as any `nn.Module` does."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest

from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.system.folders import write_package
from tests.targets.cases import case, imported, relative
from tests.targets.programs import MODELS

torch = pytest.importorskip("torch")
fake_pg = pytest.importorskip("torch.testing._internal.distributed.fake_pg")
hooks = pytest.importorskip("torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks")


def built(name, full=False, **options):
    c = case(name, full)
    return c, c.torch_package.Model(**options).eval(), torch.tensor(c.x)


def untrained(name):
    return import_package(pipeline.emit(case(name).model.network.graph, "torch")).Model


def test_it_needs_only_torch_and_numpy_and_can_be_pickled(tmp_path):
    c, net, x = built("ethanol")
    write_package(tmp_path / "ethanol", c.files("torch"))
    np.save(tmp_path / "x.npy", c.x)
    script = """
import pickle, sys
sys.modules.update(dict.fromkeys(["emlpc", "jax", "scipy", "lark", "safetensors"]))
import numpy, ethanol
net = pickle.loads(pickle.dumps(ethanol.Model()))
numpy.save("y.npy", net(numpy.load("x.npy")).detach().numpy())
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, check=True)
    assert relative(np.load(tmp_path / "y.npy"), net(x).detach().numpy()) < 1e-6


def test_its_state_is_the_weights_under_their_own_names():
    c, net, x = built("mixed")
    assert {name: tuple(w.shape) for name, w in net.state_dict().items()} == {
        name: w.shape for name, w in c.params.items()
    }
    torch.save(net.state_dict(), file := io.BytesIO())
    other = untrained("mixed")()
    assert not torch.allclose(other(x), net(x))
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(other(x), net(x))


def test_random_weights_have_their_scales_and_follow_the_seed():
    model = untrained("norms")
    nets = [(torch.manual_seed(seed), model())[1].numpy_weights() for seed in [0, *range(200)]]
    assert all(np.array_equal(nets[0][name], nets[1][name]) for name in nets[0])
    for name, weight in case("norms").model.network.graph.weights.items():
        drawn = np.array([net[name] for net in nets])
        assert np.sqrt(np.mean((drawn - weight.mean) ** 2)) == pytest.approx(weight.scale, rel=0.2)


def test_a_deep_copy_is_equal_and_independent():
    _, net, x = built("harmonics")
    twin, y = copy.deepcopy(net), net(x)
    net.reset_parameters()
    assert torch.equal(twin(x), y) and not torch.allclose(net(x), y)


def test_widening_makes_it_equivariant_to_float64():
    c, net, _ = built("harmonics")
    assert net.bfloat16()(c.x).dtype == torch.bfloat16
    net.to(torch.float64).requires_grad_(False)
    g = c.model.group.sample(np.random.default_rng(0))
    moved = net(c.model.input_rep.act(g, c.x)).numpy()
    assert relative(moved, c.model.output_rep.act(g, net(c.x).numpy())) < 1e-12


@pytest.mark.parametrize("name", ["scatter", "line", "constant", "norms"])
def test_its_constants_follow_it_to_another_device(name):
    c, net, x = built(name)
    y, state = net(x), copy.deepcopy(net.state_dict())
    assert net.to("meta")(x.to("meta")).device.type == "meta"
    net.to_empty(device="cpu").load_state_dict(state)
    assert torch.equal(net(x), y)
    assigned = c.torch_package.Model(device="meta").eval()
    assigned.load_state_dict(state, assign=True)
    assert torch.equal(assigned(x), y)


@pytest.mark.parametrize("name", ["functions", "scatter", "norms", "line", "plane", "padding"])
def test_second_derivatives_match_finite_differences(name):
    c, net, x = built(name, dtype=torch.float64)
    torch.manual_seed(0)

    def function(x, *weights):
        return torch.func.functional_call(net, dict(zip(c.params, weights, strict=True)), x)

    assert torch.autograd.gradgradcheck(function, (x[:2].requires_grad_(), *net.parameters()), fast_mode=True)


def test_a_norm_has_finite_derivatives_at_zero():
    _, net, x = built("ethanol")
    zero = torch.zeros_like(x, requires_grad=True)
    [slope] = torch.autograd.grad(net(zero).sum(), zero, create_graph=True)
    [curvature] = torch.autograd.grad(slope.sum(), zero)
    assert slope.isfinite().all() and curvature.isfinite().all()


def test_forces_come_under_inference_mode_and_are_the_gradient_of_the_energy():
    _, net, x = built("ethanol", dtype=torch.float64)
    with torch.inference_mode():
        force = net({"position": x})["force"]
    [slope] = torch.autograd.grad(net({"position": x.requires_grad_()})["energy"].sum(), x)
    assert relative(force.numpy(), -slope.numpy()) < 1e-12


def test_it_trains():
    _, teacher, _ = built("policy")
    torch.manual_seed(0)
    net, x = untrained("policy")(), torch.randn(64, 30)
    optimiser, y, losses = torch.optim.Adam(net.parameters(), 3e-3), teacher(x).detach(), []
    for _ in range(100):
        optimiser.zero_grad()
        losses.append(torch.nn.functional.mse_loss(net(x), y))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 20


def test_it_takes_any_leading_axes_and_named_inputs_and_vmaps():
    _, net, x = built("policy", dtype=torch.float64)
    y = net(x)
    torch.testing.assert_close(net(x[0]), y[0])
    torch.testing.assert_close(net(x[:4].reshape(2, 1, 2, -1)), y[:4].reshape(2, 1, 2, -1))
    torch.testing.assert_close(torch.vmap(net)(x), y)
    named = net({"body": x[:, 24:], "joints": x[:, :24]})
    torch.testing.assert_close(named, {"torque": y[:, :12], "value": y[:, 12:]})
    torch.testing.assert_close(net({"body": x[0, 24:], "joints": x[:, :24]})["value"][0], y[0, 12:])


def test_wrong_inputs_are_named():
    _, net, x = built("policy")
    with pytest.raises(
        ValueError, match=r"`2\*V \+ Velocity \+ Spin`, of size 30, but x has the shape \(5, 29\)"
    ):
        net(x[:, 1:])
    with pytest.raises(ValueError, match=r"'body' is `Velocity \+ Spin`, of size 6"):
        net({"joints": x[:, :24], "body": x[:, :5]})
    with pytest.raises(ValueError, match=r"the inputs are \['joints', 'body'\], but x has \['joints'\]"):
        net({"joints": x[:, :24]})


def test_dropout_acts_in_training_and_keeps_the_symmetry():
    c, net, _ = built("norms", dtype=torch.float64)
    net.requires_grad_(False)
    g, still = c.model.group.sample(np.random.default_rng(0)), net(c.x)
    y, moved = ((torch.manual_seed(0), net.train()(x))[1] for x in (c.x, c.model.input_rep.act(g, c.x)))
    assert not torch.allclose(y, still)
    assert relative(moved.numpy(), c.model.output_rep.act(g, y.numpy())) < 1e-10


def test_the_penalty_is_that_of_jax():
    c, net, _ = built("interleaved")
    assert net.penalty().item() == pytest.approx(float(c.model.penalty(c.params)), rel=1e-5) != 0
    assert built("policy")[1].penalty().item() == 0


def test_names_do_not_hide_the_module_s_own():
    c, net, x = built("hostile names")
    y = net(dict(zip(["class", "torch", "y"], x.split([3, 2, 1], 1), strict=True)))
    assert list(y) == list(c.model.outputs)
    assert net.training is False and net.apply(lambda module: None) is net
    torch.testing.assert_close(torch.cat(list(y.values()), 1), net(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("padding", "aot_eager"),
        *(pytest.param(name, "aot_eager", marks=pytest.mark.slow) for name in MODELS),
        *(pytest.param(name, "inductor", marks=pytest.mark.slow) for name in ["ethanol", "mixed", "gcnn"]),
    ],
)
def test_it_compiles_as_one_graph(name, backend, tmp_path, monkeypatch):
    c, folder = case(name), tmp_path / f"{name}_{backend}"
    write_package(folder, c.files("torch"))
    net, x = imported(folder, monkeypatch).Model().eval(), torch.tensor(c.x)
    torch.compiler.reset()
    fast = torch.compile(net, fullgraph=True, backend=backend)
    for rows in x, x[:3]:  # the second size makes the batch axis symbolic
        results = []
        for function in net, fast:
            net.zero_grad()
            (y := function(rows)).backward(torch.tensor(c.probe[: len(rows)]))
            results.append([y.detach(), torch.cat([w.grad.ravel() for w in net.parameters()])])
        assert all(relative(a.numpy(), b.numpy()) < 1e-4 for a, b in zip(*results, strict=True))


def test_it_exports_with_a_free_batch_size():
    _, net, x = built("padding")
    exported = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.testing.assert_close(exported.module()(x[:3]), net(x[:3]))


@pytest.mark.parametrize(("name", "output"), [("ethanol", "force"), ("policy", "value")])
def test_distributed_training_takes_a_loss_on_one_output(name, output):
    c, net, x = built(name)
    inputs = dict(zip(c.model.inputs, x.split([rep.size for rep in c.model.inputs.values()], 1), strict=True))
    # This backend has no sockets or threads, and so nothing to wait for.
    torch.distributed.init_process_group("fake", store=fake_pg.FakeStore(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(net)
        parallel.register_comm_hook(None, hooks.noop_hook)
        for _ in range(2):  # the second step is refused if the first left a weight without a gradient
            parallel(inputs)[output].square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert {bool(w.grad.any()) for w in net.parameters()} == {False, True}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_scripting_says_to_trace_and_a_trace_takes_any_batch_size():
    _, net, x = built("norms")
    with pytest.raises(NotImplementedError, match=r"torch\.export\.export.*torch\.jit\.trace"):
        torch.jit.script(torch.nn.Sequential(net))
    torch.jit.save(torch.jit.trace(net, x), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    torch.testing.assert_close(loaded(x[:3]), net(x[:3]))
