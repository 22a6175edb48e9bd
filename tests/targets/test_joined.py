"""Joined batches: PyTorch's graphs take any sizes, and both PyTorch and ONNX refuse what is malformed."""

from functools import cache

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.system.folders import write_package
from tests.targets.cases import imported, session_of

torch = pytest.importorskip("torch")

# It has every size that only a tensor's values give: the samples, and the rows and slots of attention.
SOURCE = """model M over O(3) {
  set Atom
  input position: Point(V) per Atom
  input kind: OneOf(["a", "b"]) per Atom
  input moments: 2*V per Atom
  set Bond = neighbours(position, 2.0)
  let arm = position - mean(position, Atom)
  let v = linear(concat(moments, attention(arm, arm, arm, Atom)), V, by=kind)
  output y: Scalar = sum(sum(exp(-norm(offsets(Bond) + source(v, Bond))), Bond), Atom)
  output centre: Point(V) = mean(position, Atom)
}"""


@cache
def files(target):
    return pipeline.emit(emlpc.compile_source(SOURCE).network.graph, target)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    write_package(folder := tmp_path_factory.mktemp("built") / "joined_atoms", files("torch"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield imported(folder, monkeypatch)


def batch(package, *sizes):
    rng = np.random.default_rng(sum(sizes))
    return package.batch(
        {
            "position": rng.normal(size=(n, 3)),
            "moments": rng.normal(size=(n, 6)),
            "kind": rng.choice(["a", "b"], n),
        }
        for n in sizes
    )


def traced(net, x):
    return torch.jit.trace(net, (x,), strict=False)


def exported(net, x):
    atoms, bonds = torch.export.Dim("atoms"), torch.export.Dim("bonds")
    free = {name: {0: atoms} for name in x} | {"Bond_index": {1: bonds}, "num_graphs": None}
    return torch.export.export(net, (x,), dynamic_shapes=[free]).module()


def compiled(net, x, backend="aot_eager"):
    torch.compiler.reset()
    return torch.compile(net, fullgraph=True, backend=backend)


def by_inductor(net, x):
    return compiled(net, x, "inductor")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "record", [traced, exported, *(pytest.param(f, marks=pytest.mark.slow) for f in (compiled, by_inductor))]
)
def test_a_graph_takes_other_sizes_and_still_checks_its_indices(package, record):
    net = package.Model().eval()
    graph = record(net, dict(batch(package, 3, 4)))
    for sizes in (3, 4), (9, 2, 5), (6,):
        x = dict(batch(package, *sizes))
        torch.testing.assert_close(graph(x), net(x))
    if record is not by_inductor:  # whose threads end the process instead
        with pytest.raises((IndexError, RuntimeError)):
            graph(x | {"Bond_index": 0 * x["Bond_index"] - 1})


@pytest.mark.slow
def test_a_batch_is_exported_as_it_is(package):
    net, x = package.Model().eval(), batch(package, 3, 4)
    torch.testing.assert_close(torch.export.export(net, (x,)).module()(x), net(x))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_does_not_keep_the_edges_of_its_example(package):
    x = {name: value for name, value in batch(package, 3, 4).items() if name != "Bond_index"}
    with pytest.raises(ValueError, match="give it 'Bond_index'"):
        traced(package.Model(), x)


MALFORMED = {
    "a negative label": ("kind", lambda x: x - 1),
    "a label past the end": ("kind", lambda x: x + 1),
    "a negative end": ("Bond_index", lambda x: x - 1),
    "a negative sample": ("Atom_batch", lambda x: x - 1),
    "an empty sample, which has no centre": ("num_graphs", lambda x: x + 1),
    "one row for all": ("moments", lambda x: x[:1]),
    "transposed axes": ("moments", lambda x: x.reshape(-1, 2, 3).mT),
}


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_batch_is_refused(package, fault):
    def run_onnx(x):
        return session.run(
            None, {k: (v.float() if v.is_floating_point() else v).numpy() for k, v in x.items()}
        )

    (name, change), x, session = MALFORMED[fault], dict(batch(package, 3, 4)), session_of(files("onnx"))
    assert all(np.isfinite(y).all() for y in run_onnx(x))
    with pytest.raises((ValueError, IndexError, RuntimeError)):
        package.Model()(x | {name: change(x[name])})
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(x | {name: change(x[name])})


def test_a_label_is_a_whole_number(package):
    x = batch(package, 3)
    with pytest.raises((IndexError, RuntimeError)):
        package.Model()(x | {"kind": x["kind"] + 0.5})
