"""Models with sets, labels and defaults on PyTorch and ONNX, against the oracle."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.ir.interpreter import interpret
from emlpc.symmetries import as_given, with_sorted_edges
from tests.compiler.harness import relative
from tests.compiler.test_attention import CASES, on_sets
from tests.compiler.test_sets import MODELS as WITH_SETS
from tests.compiler.with_sets import SetCase
from tests.targets.cases import session_of

torch = pytest.importorskip("torch")

_ATTENTIONS = "a plain set", "one number", "listed edges", "sites beside a set", "forces"
MODELS = WITH_SETS | {f"attention, {name}": on_sets(*CASES[name]) for name in _ATTENTIONS}


@cache
def prepared(name):
    case = SetCase(MODELS[name])
    package = import_package(pipeline.emit(case.graph, "torch", trained=case.params))
    wanted = [case.reference(case.params, x) for x in case.samples]
    return case, package, package.batch([as_given(case.graph, x) for x in case.samples]), wanted


def error(name, outputs):
    case, _, batch, wanted = prepared(name)
    found = [with_sorted_edges(case.graph, y) for y in batch.split(outputs)]
    return np.max([relative(*([y[k] for y in side] for side in (found, wanted))) for k in case.graph.outputs])


def single(batch):
    return {name: (x.float() if x.is_floating_point() else x).numpy() for name, x in batch.items()}


@pytest.mark.parametrize("name", MODELS)
def test_torch_agrees_with_the_oracle_and_has_the_weights_gradients(name):
    case, package, batch, _ = prepared(name)
    net = package.Model(dtype=torch.float64)
    outputs = net(batch)
    assert error(name, outputs) < 1e-10
    if case.params:
        sum(y.sin().sum() for y in outputs.values()).backward()
        program = case.program(tiled_from=np.inf)
        direction = {k: case.rng.normal(size=w.shape) for k, w in case.params.items()}

        def loss(step):
            moved = {k: w + step * direction[k] for k, w in case.params.items()}
            return sum(np.sin(y).sum() for y in interpret(program, moved, case.batch.arrays).values())

        found = sum((w.grad.numpy() * direction[k]).sum() for k, w in net.named_parameters())
        assert found == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_onnx_agrees_with_the_oracle_and_takes_sets_of_any_size(name):
    case, package, batch, _ = prepared(name)
    session = session_of(pipeline.emit(case.graph, "onnx", trained=case.params))
    names = list(case.graph.outputs)
    outputs = dict(zip(names, map(torch.from_numpy, session.run(names, single(batch))), strict=True))
    assert error(name, outputs) < 1e-4
    for k in 1, 2:  # an empty set, and a lone element
        alone = package.batch([as_given(case.graph, case.samples[k])])
        found = dict(zip(names, map(torch.from_numpy, session.run(names, single(alone))), strict=True))
        for key, y in alone.split(found)[0].items():
            np.testing.assert_allclose(y, batch.split(outputs)[k][key], atol=1e-4)


def test_attention_takes_the_elements_of_its_samples_in_any_order():
    case, package, batch, _ = prepared("attention, a plain set")
    net = package.Model(dtype=torch.float64)
    order = torch.from_numpy(case.rng.permutation(len(batch["x"])))
    shuffled = batch | {name: batch[name][order] for name in ("x", "Node_batch")}
    wanted = net(batch)["y"][order].detach().numpy()
    assert relative(net(shuffled)["y"].detach().numpy(), wanted) < 1e-13
    session = session_of(pipeline.emit(case.graph, "onnx", trained=case.params))
    assert relative(session.run(["y"], single(shuffled))[0], wanted) < 1e-5


def test_a_batch_with_pytorch_geometrics_names_has_its_neighbours_found():
    _, package, batch, _ = prepared("a periodic potential")
    graphs = SimpleNamespace(
        pos=batch["position"],
        species=batch["species"][:, 0],
        cell=batch["cell"].reshape(-1, 3),
        batch=batch["Atom_batch"],
        edge_index=torch.zeros(2, 1),  # chemical bonds, say, which are not the model's neighbours
        num_graphs=4,
    )
    outputs = package.Model(dtype=torch.float64)(graphs)
    assert error("a periodic potential", outputs) < 1e-10
    assert torch.equal(outputs["Bond_index"], batch["Bond_index"])


def test_the_only_listed_set_may_be_edge_index_and_its_indices_are_checked():
    source = """model M over Trivial(1) {
      set Node
      set Link from Node to Node
      input x: Scalar per Node
      output y: Scalar per Node = sum(source(x, Link), Link)
    }"""
    net = import_package(pipeline.emit(emlpc.compile_source(source).network.graph, "torch")).Model()
    x = torch.tensor([1.0, 10, 100])
    assert net({"x": x, "edge_index": torch.tensor([[0, 1, 2], [2, 2, 0]])})["y"].ravel().tolist() == [
        100,
        0,
        11,
    ]
    with pytest.raises((IndexError, RuntimeError)):
        net({"x": x, "edge_index": torch.tensor([[3], [0]])})
    with pytest.raises(ValueError, match=r"\(2, edges\)"):
        net({"x": x, "edge_index": torch.zeros(3, 2)})


def test_labels_defaults_and_named_onnx_ports_without_sets():
    graph = emlpc.compile_source("""model M over O(2) {
      input kind: OneOf(["a", "b", "c"])
      input x: V = [0, 2]
      output y: V = linear(x, V, by=kind)
      output length: Scalar = norm(x)
    }""").network.graph
    params = {"y/linear0/V->V": np.arange(1.0, 4).reshape(3, 1, 1)}
    net = import_package(pipeline.emit(graph, "torch", trained=params)).Model()
    flat, named = (session_of(pipeline.emit(graph, "onnx", trained=params, named=k)) for k in (False, True))
    x = np.float32([[0, 0, 2], [2, 0, 2]])
    wanted = net(x).detach().numpy()
    assert wanted[0, 1] and np.allclose(wanted[1, :2], 3 * wanted[0, :2])
    np.testing.assert_allclose(flat.run(["y"], {"x": x})[0], wanted, rtol=1e-6)
    np.testing.assert_allclose(net({"kind": x[:, :1]})["y"].detach(), wanted[:, :2])
    for given in {}, {"x": x[:, 1:]}:
        found = named.run(["y", "length"], {"kind": np.int64([[0], [2]]), **given})
        np.testing.assert_allclose(np.concatenate(found, 1), wanted, rtol=1e-6)
    for label in 3, -1, 0.5:
        with pytest.raises((IndexError, RuntimeError)):
            net(np.float32([[label, 0, 2]]))
        with pytest.raises(Exception, match="out of"):
            flat.run(["y"], {"x": np.float32([[label, 0, 2]])})
