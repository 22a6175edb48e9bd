"""The fused form, run on the CPU, against the oracle: by cuEquivariance's `naive`, and by its kernel.

The kernel's own CPU build is in `cuequivariance-ops-jax`; docs/gpus.md says how to load it without a card.
"""

import sys
from dataclasses import replace

import cloudpickle
import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import emlpc
from emlpc import pipeline
from emlpc.backends.jax import in_memory, kernels, target
from emlpc.backends.jax.printer import FusedDialect, files
from emlpc.backends.loader import import_package
from emlpc.ir.polynomials import Polynomial
from emlpc.lower.packing import regions
from tests.compiler.harness import EXAMPLES, Case, program, quickly, relative
from tests.compiler.random_programs import GROUPS, random_program, random_program_with_sets
from tests.compiler.test_gpu_form import slow_but
from tests.compiler.with_sets import SetCase
from tests.targets.test_platforms import TRANSFORMS

cuex = pytest.importorskip("cuequivariance_jax")

LISTED = "set Node  set Link from Node to Node"
MODELS = {
    "Lorentz, with unequal copies and a gradient": f"""model M over Lorentz {{ {LISTED}
      input x: 4*Scalar + 2*V per Node
      input p: V per Link
      let paths = couple(source(x, Link), p, Scalar + V)
      let heard = mean(paths*linear(inner(p), copies(paths)*Scalar), Link)
      output slope: V.T per Link = grad(sum(linear(tanh(select(heard, Scalar)), Scalar), Node), p)
      output y: typeof(heard) per Node = heard
    }}""",
    "a polynomial by labels": """model M over O(2) {
      set Site
      input kind: OneOf(["a", "b", "c"]) per Site
      input x: 2*(Scalar + V) per Site
      output y: 2*(Scalar + V) per Site = polynomial(x, 3, 2*(Scalar + V), by=kind)
    }""",
    "shared weights": program("SO(2)", "2*V", "2*V", "polynomial(x, 3, 2*V)"),
    "several couplings of one pair": program(
        "SU(3)", "2*Adjoint", "Adjoint", "product(x, linear(x, typeof(x)), Adjoint)"
    ),
    "both ends": f"""model M over SO(3) {{ {LISTED}
      input x: 2*V per Node
      output y: 2*V per Node = sum(couple(source(x, Link), target(linear(x, 2*V), Link), V), Link)
    }}""",
    "opposite edges": """model M over SO(3) {
      set Node
      input x: V per Node
      set Pair = pairs(Node)
      let z = reverse(couple(source(linear(x, 2*V), Pair), target(x, Pair), V), Pair)
      output y: 2*V per Node = sum(couple(z, source(x, Pair), V), Pair)
    }""",
    "a result on edges, and two gradients": """model M over O(2) {
      set Body
      input x: V per Body
      set Pair = pairs(Body)
      let z = couple(source(linear(x, 2*V), Pair), source(x, Pair) - target(x, Pair), Scalar)
      let force = grad(sum(sum(linear(tanh(z), Scalar), Pair), Body), x)
      output y: V per Body = grad(sum(inner(force), Body), x)
    }""",
    "a periodic potential": """model M over O(2) {
      set Atom
      input species: OneOf(["H", "O"]) per Atom
      input position: Point(V) per Atom
      input cell: 2*V
      set Bond = neighbours(position, 1.5, cell)
      let paths = couple(source(linear(species, 2*Scalar), Bond), offsets(Bond), V)
      let around = sum(paths*linear(norm(offsets(Bond)), 2*Scalar), Bond)
      output energy: Scalar = sum(linear(polynomial(around, 2, 2*Scalar, by=species), Scalar), Atom)
      output forces: V per Atom = -grad(energy, position)
    }""",
}
FUSED = {"lowering": target.FUSED, "operation": 1.0}  # at which any region pays
SMALL = """model M over SO(3) {
  input x: 8*V
  output y: 8*V = polynomial(x, 3, 8*V)*param(Scalar, init=1)
}"""


@pytest.fixture
def narrow(monkeypatch):
    """The oracle is slow with many copies."""
    monkeypatch.setattr(regions, "FEWEST_CHANNELS", 2)


@pytest.fixture(params=["naive", pytest.param("kernel", marks=pytest.mark.slow)])
def method(request, monkeypatch):
    """Off a card, the library's public function always takes `naive`, so the kernel is put in its place."""
    if request.param == "kernel":
        try:
            import cuequivariance_ops_jax  # noqa: F401
        except (ImportError, OSError) as error:
            pytest.skip(f"the kernel's CPU build does not load: {error}")
        library = sys.modules[cuex.segmented_polynomial.__module__]
        monkeypatch.setattr(
            library, "execute_naive", lambda index_mode, **given: library.execute_uniform_1d(**given)
        )


def fused(source, **defines):
    """A case whose emitted code is the fused form."""
    text = source if isinstance(source, str) else source.read_text("utf-8")
    case = SetCase(source, sizes=(3, 0, 2), **defines) if " set " in text else Case(source, **defines)
    case.package = lambda **costs: import_package(files(case.program(**costs), dialect=FusedDialect()))
    return case


def polynomials(case, **costs):
    return [s.tensor for s in case.program(**costs).statements if isinstance(s.tensor.op, Polynomial)]


@pytest.mark.parametrize("name", slow_but(MODELS, "Lorentz, with unequal copies and a gradient"))
def test_two_derivatives(name, narrow, method):
    case = fused(MODELS[name])
    assert polynomials(case, **FUSED)
    assert np.max(case.derivative_errors(**FUSED)) < 1e-9


@pytest.mark.parametrize("name", slow_but(TRANSFORMS, "Taylor"))
def test_the_transformations_of_jax(name, method):
    table, index = np.array([[2.0, 0, 0, 1, 1], [-1.0, 0, 0, 1, -1]]), np.int32([1, 2, 1, 0])

    def by_kernel(w, x):
        operands = [(w[None, None], None), (x[:, None], 0), (np.ones((4, 1, 1)), None)]
        paths = np.insert(table, 2, 2, axis=1)  # each also has the ones, which give it its rows
        return {"y": kernels.polynomials([(paths, (2, 1, 3), 0)], operands, [(index, "few")])[0][:, 0]}

    def plain(w, x):
        return {"y": np.array([[1], [2]]) * (2 * w * x * x - w * x)}

    point = np.random.default_rng(0).normal(size=3), np.random.default_rng(1).normal(size=(2, 3))
    assert relative(*(quickly(TRANSFORMS[name](f))(*point) for f in (by_kernel, plain))) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_random_programs(group, narrow):
    for source in (
        make(group, seed) for make in (random_program, random_program_with_sets) for seed in range(4)
    ):
        if polynomials(case := fused(source), **FUSED):
            assert case.value_error(**FUSED) < 1e-9, source


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mace", "potential"])
def test_the_potentials_equal_their_form_for_cpus(name, method):
    case = fused(EXAMPLES / f"{name}.emlp", width=16)
    assert len(polynomials(case, lowering=target.FUSED)) > 5
    wanted = quickly(case.model.apply)(case.params, case.batch)
    assert relative(quickly(case.emitted(lowering=target.FUSED))(case.params, case.batch), wanted) < 1e-10


def test_mace_has_one_call_for_each_sum_and_polynomial_and_stores_no_message():
    case = Case(EXAMPLES / "mace.emlp")
    assert len({y.inputs for y in polynomials(case, lowering=target.FUSED)}) == 8  # with the forces'
    on_edges = [
        s.tensor.shape[1:] for s in case.program(target.FUSED).statements if s.tensor.shape[:1] == ("Bond",)
    ]
    assert max(map(np.prod, on_edges)) == 10 * 32  # the strengths of the second layer's paths


@pytest.mark.slow
@pytest.mark.parametrize("step", [False, True])
def test_mace_asks_no_more_of_the_kernels_than_the_library_s_own_descriptors(step, monkeypatch):
    pytest.importorskip("ase")
    from benchmarks.fused_counts import compared

    monkeypatch.setenv("EMLPC_FORM", "fused")
    with jax.enable_x64(False):
        ours, theirs = compared(frames=2, width=32, step=step)
    assert all(0 < own <= other for own, other in zip(ours, theirs, strict=True)), (ours, theirs)


@pytest.mark.parametrize("picked", ["few", "many"])
def test_padding_adds_nothing_and_a_hub_keeps_its_digits(picked, method, monkeypatch):
    edges, call = 20_000 if picked == "many" else 20, cuex.segmented_polynomial

    def checked(polynomial, inputs, results, indices, **others):
        for x, index in zip([*inputs, *results], indices, strict=True):
            assert index is None or 0 <= index.min() <= index.max() < x.shape[0]
        return call(polynomial, inputs, results, indices, **others)

    monkeypatch.setattr(cuex, "segmented_polynomial", checked)
    index = np.resize(np.int32([1, 3]), edges)  # every other edge is padding
    operands = [(np.full((3, 1, 2), 0.1, "f"), 0), (np.ones((edges, 1, 1), "f"), None)]
    [y] = kernels.polynomials([(np.array([[1.0, 0, 0, 1]]), (3, 1, 2), 0)], operands, [(index, picked)])
    np.testing.assert_allclose(y[:, 0, 0], [0, 0.05 * edges, 0], rtol=1e-6)


@pytest.fixture
def on_a_card(monkeypatch):
    """A built package that believes itself on a card, its weights and rows, and the kernel's calls."""
    monkeypatch.setattr(
        target, "FUSED", replace(target.FUSED, costs=replace(target.FUSED.costs, operation=1))
    )
    package = import_package(pipeline.emit(emlpc.compile_source(SMALL).network.graph))
    package.rt.by_platform, package.rt.has_kernels = lambda cpu, gpu, *args: gpu(*args), lambda: True
    params, x = package.init(jax.random.key(0)), np.random.default_rng(0).normal(size=(4, 24))
    return package, params, x


@pytest.mark.parametrize("has_kernels", [False, True])
def test_a_model_with_a_fused_form_goes_through_cloudpickle(has_kernels, on_a_card, monkeypatch):
    monkeypatch.setattr(in_memory, "has_kernels", lambda: has_kernels)
    model = in_memory.jax_package(emlpc.compile_source(SMALL).network.graph)._MODEL
    assert model.fused_form()
    model.verdicts[np.dtype("float32")] = True
    sent = cloudpickle.loads(cloudpickle.dumps(model))
    assert bool(sent.fused_form()) == has_kernels and not sent.verdicts


def is_fused(function, *args):
    return "segmented_polynomial" in str(jax.make_jaxpr(function)(*args))


@pytest.mark.parametrize("fault", [None, "differs from the plain form's", "fail with OSError: no driver"])
def test_the_first_use_checks_the_kernels_and_falls_back(fault, on_a_card, monkeypatch, caplog):
    package, params, x = on_a_card
    call = cuex.segmented_polynomial

    def faulty(*args, **others):
        if "OSError" in fault:
            raise OSError("no driver")
        return [1.01 * y for y in call(*args, **others)]

    monkeypatch.setattr(cuex, "segmented_polynomial", faulty if fault else call)
    for rows in x, x[:2]:
        assert is_fused(package.apply, params, rows) == (fault is None)
    assert len(caplog.messages) == bool(fault) and all(fault in message for message in caplog.messages)


def test_the_plain_form_serves_without_the_extra_under_a_mesh_and_at_unknown_sizes(on_a_card):
    package, params, x = on_a_card
    package._MODEL.verdicts[np.dtype("float32")] = True
    assert is_fused(package.apply, params, x) and not is_fused(package.apply, params, x[:0])
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((1,), ("rows",), (kind,))
        assert not is_fused(
            package.apply, params, jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows")))
        )
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 24"), "float32")
    assert not is_fused(package.apply, params, rows)
    package.rt.has_kernels = kernels.has_kernels
    assert kernels.has_kernels() or not is_fused(package.apply, params, x[:3])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*MODELS, "mace"])
def test_the_check_finds_a_fault_in_any_kind_of_model(name, narrow, on_a_card, monkeypatch):
    model = (
        emlpc.compile_source(MODELS[name])
        if name in MODELS
        else emlpc.compile(EXAMPLES / "mace.emlp", width=2)
    )
    package, call = import_package(pipeline.emit(model.network.graph)), cuex.segmented_polynomial
    check = package._fused.FusedForm.serves.__globals__["_fault"]
    assert check(package._MODEL, np.dtype("float32")) is None
    monkeypatch.setattr(
        cuex, "segmented_polynomial", lambda *args, **others: [1.1 * y for y in call(*args, **others)]
    )
    assert "differs" in check(package._MODEL, np.dtype("float32"))
