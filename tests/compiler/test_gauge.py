"""Connections: against NumPy's own products and gauge transformations, and against the oracle."""

import zlib

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.symmetries import Symmetry
from emlpc.verify import measure, perturbed
from tests.compiler import gauge_fields as numpy_gauge
from tests.compiler.gauge_fields import PORTS, SIZES, acted, dagger, haar, header, on_links, outputs_of
from tests.compiler.harness import EXAMPLES, relative, slow_if
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.with_sets import SetCase

SHAPES = [(3, 2), (2, 3, 2), (2, 2, 3, 2), ()]


@pytest.mark.parametrize("group", SIZES)
def test_a_holonomy_is_the_product_along_its_path(group):
    paths = [[1, 2, -1, -2], [-2, -3, 1, 2, 2, 3, -1, -2], [3] * 4, [-1, 1], [2] * 3 + [-1] * 2, []]
    lines = (
        f"let w{k} = holonomy(links, {x})  output y{k}: typeof(w{k}) per S = w{k}"
        for k, x in enumerate(paths)
    )
    model = emlpc.compile_source(header(group, (2, 3, 4)) + "\n".join(lines) + "}")
    links = haar(group, (2, 3, 4, 3), np.random.default_rng(0))
    for found, path in zip(outputs_of(model, {}, links=links).values(), paths, strict=True):
        assert relative(found, numpy_gauge.wilson_loop(links, path).view(float)) < 1e-13


@pytest.mark.parametrize("group", SIZES)
@pytest.mark.parametrize("rep", ["Scalar", *PORTS])
def test_shift_and_source_apply_the_link(group, rep):
    rng, ports = np.random.default_rng(0), f"input x: {rep} per S  output y: {rep} per"
    model = emlpc.compile_source(f"{header(group, (3, 4))}{ports} S = shift(x, 2) - 2*shift(x, -1) }}")
    links, x = haar(group, (3, 4, 2), rng), rng.normal(size=(3, 4, model.inputs["x"].size))
    ahead = acted(links[:, :, 1], rep, np.roll(x, -1, 1))
    behind = np.roll(acted(dagger(links[:, :, 0]), rep, x), 1, 0)
    assert relative(outputs_of(model, {}, links=links, x=x), ahead - 2 * behind) < 1e-13

    model = emlpc.compile_source(f"{header(group, ())}{ports} Link = source(x, Link) }}")
    edges, links, x = np.array([[2, 0], [0, 1], [1, 1], [0, 2]]), links[0, :, 0], x[:, 0]
    found = outputs_of(model, {}, Link=edges, links=links, x=x)["y"][:4]
    assert relative(found, acted(links, rep, x[edges[:, 0]])) < 1e-13


def _transformed(group, sizes, rep, x, rng):
    """A sample, the same in other frames, and the element at each site."""
    g = haar(group, sizes or (5,), rng)
    if sizes:
        links = haar(group, (*sizes, len(sizes)), rng)
        return {"links": links, "x": x}, {"links": on_links(g, links), "x": acted(g, rep, x)}, g
    edges, links = rng.integers(5, size=(12, 2)), haar(group, (12,), rng)
    moved = g[edges[:, 1]] @ links @ dagger(g[edges[:, 0]])
    return {"Link": edges, "links": links, "x": x}, {"Link": edges, "links": moved, "x": acted(g, rep, x)}, g


@pytest.mark.parametrize(
    ("group", "sizes", "seed"),
    [
        pytest.param(group, sizes, seed, marks=slow_if(seed or (j != k and (sizes or group == "SU(3)"))))
        for j, group in enumerate(["SU(3)", "SU(2)", "U(1)", "SO(3)"])
        for k, sizes in enumerate(SHAPES)
        for seed in range(4)
    ],
    ids=str,
)
def test_a_random_program_is_equivariant_under_an_element_for_each_site(group, sizes, seed):
    rng = np.random.default_rng([seed, len(sizes), zlib.crc32(group.encode())])
    source, given, made = numpy_gauge.random_program(group, sizes, rng)
    model = emlpc.compile_source(source)
    params, x = perturbed(model, rng, float), rng.normal(size=(*(sizes or (5,)), model.inputs["x"].size))
    before, after, g = _transformed(group, sizes, given, x / 2, rng)
    y, moved, other_links = (
        outputs_of(model, params, **sample)["y"].reshape(-1, model.outputs["y"].size)[: x[..., 0].size]
        for sample in (before, after, before | {"links": after["links"]})
    )
    assert relative(moved, acted(g.reshape(-1, *g.shape[-2:]), made, y)) < 1e-9, source
    assert relative(other_links, y) > 1e-6 or (group, given) == ("U(1)", "real(A*A.T)"), source


def on_lattice(group, A, x, sizes="2, 3", also=""):
    return f"""model M over {group} {{
      input links: Connection({A}) per lattice({sizes})  {also}
      input x: {x} per lattice({sizes})
      let w = holonomy(links, [2, -1, -2, 1])
      let y = shift(x, 2) + 2*shift(x, -1)
      output z: typeof(concat(y, w)) per lattice({sizes}) = concat(y, w)*sin(param(Scalar))
    }}"""


LATTICES = {
    "quarks and gluons": on_lattice("Trivial(2) * SU(3)", "V[1]", "real(V[1]) + Adjoint[1] + Scalar"),
    "charges": on_lattice("Trivial(2) * U(1)", "V[1]", "real(V[1]) + 2*real(V[1].T**2) + real(Sym(3, V[1]))"),
    "harmonics": on_lattice("Trivial(2) * O(3)", "V[1]", "V[1]*Det[1] + Harmonic(3, V[1])"),
    "spin 3/2": on_lattice("Trivial(2) * SU(2)", "V[1]", "real(Sym(3, V[1])*V[1])"),
    "adjoint links": on_lattice("Trivial(2) * SU(2)", "Adjoint[1]", "Adjoint[1] + real(V[1]*V[1].T)"),
    "links of a product": on_lattice("Trivial(2) * O(3)", "V[1]*Det[1]", "V[1]*Det[1] + Scalar"),
    "links of a sum": on_lattice("Trivial(2) * SO(2)", "Scalar + V[1]", "V[1]"),
    "a global flavour": on_lattice("Trivial(2) * SU(2) * SU(2) * S(2)", "V[1]", "real(V[3]*V[2]*V[1])"),
    "two gauge groups": on_lattice(
        "Trivial(2) * SU(2) * U(1)",
        "V[1]",
        "real(V[1]*V[2]) + real(V[2])",
        also="input photon: Connection(V[2]) per lattice(2, 3)",
    ),
    "a phase and a rotation": on_lattice("Trivial(2) * U(1) * SO(2)", "V[1]*V[2]", "real(V[1]*V[2])"),
    "signs": on_lattice("Trivial(2) * O(1)", "V[1]", "V[1] + Scalar"),
    "permutations": on_lattice("Trivial(2) * S(3)", "V[1]", "V[1]**2 + Regular[1] + Det[1]"),
    "boosts": on_lattice("Trivial(2) * Lorentz", "V[1]", "V[1] + V[1].T + Alt(2, V[1])"),
    "spinors": on_lattice("Trivial(2) * SL2C", "V[1]", "real(conj(V[1])) + real(V[1].T)"),
    "units": on_lattice(
        "Trivial(2) * SO(2)", "rebase(V[1], diag([1e4, 1]))", "V[1] + rebase(V[1], diag([1e4, 1]))"
    ),
    "one cell across": on_lattice("Trivial(2) * SO(2)", "V[1]", "V[1]", "1, 2"),
}
QUICK = "charges", "harmonics", "two gauge groups", "permutations", "spinors"


@pytest.mark.parametrize("name", [pytest.param(k, marks=slow_if(k not in QUICK)) for k in LATTICES])
def test_any_rep_is_carried_as_the_oracle_says_and_keeps_the_local_symmetry(name):
    case = LatticeCase(LATTICES[name], 1)
    assert case.interpreted_error() < 1e-10
    symmetry, sample = Symmetry(case.model, case.rng), {name: x[0] for name, x in case.arrays.items()}
    frames = symmetry.orders(sample)
    moved = {name: x[None] for name, x in symmetry.moved(sample, frames).items()}
    wanted = symmetry.moved({"z": case.interpreted()["z"][0]}, frames)
    assert relative(case.interpreted(moved), wanted) < 1e-9


MESH = """model M over SO(2) {
  set Vertex  set Face
  set Link from Vertex to Vertex
  set Corner from Vertex to Face
  input x: V + Harmonic(2) per Vertex
  input along: V per Link
  input area: Scalar per Face
  let h = sum(product(source(x, Link), along, Scalar + V + Harmonic(3)), Link)
  output y: V per Face = mean(source(emlp(h, 2*V + Scalar), Corner), Corner)*area |> linear(V)
  output near: V per Link = linear(source(h, Link) - target(h, Link), V)
  input links: Connection(V) per Link
  input corners: Connection(V) per Corner
}"""


@pytest.mark.parametrize(
    "name",
    ["mesh", "charges", *(pytest.param(k, marks=pytest.mark.slow) for k in LATTICES if k != "charges")],
)
def test_two_derivatives_agree_with_the_oracle(name):
    case = SetCase(MESH, (2, 0)) if name == "mesh" else LatticeCase(LATTICES[name], 1)
    assert max(case.derivative_errors()) < 1e-9


def test_a_mesh_is_equivariant_though_its_connections_are_declared_last():
    case = SetCase(MESH)
    assert case.interpreted_error() < 1e-10
    assert case.symmetry_error() < 1e-10


def test_shift_needs_no_connection_and_only_its_own_axis():
    case = LatticeCase("""model M over O(1) * Trivial(1) * O(2) {
      input x: V[0] + V[2] per lattice(2, 3)
      input kind: OneOf(3) per lattice(2, 3)
      output y: V[0] + V[2] per lattice(2, 3) = linear(shift(x, -2), typeof(x), by=shift(kind, 2))
    }""")
    assert case.interpreted_error() < 1e-12
    assert case.symmetry_error() < 1e-12


def test_verify_sees_a_network_without_its_transport(monkeypatch):
    small = {"n": 3, "width": 1, "depth": 1}
    assert measure(emlpc.compile(EXAMPLES / "wilson.emlp", **small), elements=2, samples=2).error < 1e-12
    monkeypatch.setattr("emlpc.elaborate.evaluation.models.with_transport", lambda graph: graph)
    assert measure(emlpc.compile(EXAMPLES / "wilson.emlp", **small), elements=2, samples=2).error > 1e-2


@pytest.mark.parametrize("target", ["jax", "c"])
def test_the_code_does_not_grow_with_the_lattice(target):
    def size(n):
        graph = emlpc.compile(EXAMPLES / "wilson.emlp", n=n, depth=1).network.graph
        tensors = [statement.tensor for statement in pipeline.tensor_program(graph, target).statements]
        return len(tensors), sum(x.value.size for x in tensors if x.value is not None)

    assert size(8) == size(4096)
