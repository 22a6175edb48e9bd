"""The form for GPUs, run on the CPU, against the oracle: values and two derivatives, in float64."""

import jax
import numpy as np
import pytest

from emlpc.backends.jax import target
from emlpc.ir import tensors as t
from emlpc.ir.interpreter import interpret
from emlpc.ir.sizes import BATCH
from emlpc.lower.packing import layers, prices
from tests.compiler import test_examples, test_examples_with_sets, test_sets, test_tiles
from tests.compiler.harness import EXAMPLES, WITH_SETS, Case, program, quickly, relative
from tests.compiler.on_lattices import LatticeCase
from tests.compiler.random_programs import GROUPS, random_program, random_program_with_sets
from tests.compiler.test_lowerings import LAYERS, LOWERINGS, with_its_gradient
from tests.compiler.with_sets import SetCase

GPU = {"lowering": target.GPU}
WITH_EDGES = test_sets.MODELS | test_tiles.MODELS


def slow_but(names, *quick):
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


@pytest.fixture(params=["by price", "always"])
def packing(request, monkeypatch):
    """Layers are packed where that pays, or wherever they can be."""
    if request.param == "always":
        monkeypatch.setattr(layers, "launches_saved", lambda *args: prices.launches_saved(*args) > -np.inf)


def interpreted_error(case):
    ends = np.cumsum([rep.size for rep in case.model.inputs.values()])[:-1]
    inputs = dict(zip(case.model.inputs, np.split(case.x, ends, 1), strict=True))
    outputs = interpret(case.program(**GPU), case.params, inputs)
    return relative(np.hstack(list(outputs.values())), case.oracle(case.params, case.x))


def products_with_data(program):
    tensors = (statement.tensor for statement in program.statements)
    return sum(isinstance(y.op, t.Einsum) and BATCH in y.shape for y in tensors)


def test_a_layer_of_the_paper_is_three_matrix_products_however_many_blocks_it_has():
    hidden = "3*Scalar + 2*V + 2*V.T + V*V.T + V**2"
    case = Case(program("Lorentz", hidden, hidden, f"emlp(x, {hidden})"))
    assert products_with_data(case.program(**GPU)) == 3
    assert products_with_data(case.program()) > 30
    assert interpreted_error(case) < 1e-10


def test_two_derivatives_of_packed_layers():
    case = Case(program("O(2)", "2*V + Scalar", "V", "x |> emlp(2*Scalar + V) |> linear(V)"), samples=2)
    assert products_with_data(case.program(**GPU)) < products_with_data(case.program())
    assert np.max(case.derivative_errors(**GPU)) < 1e-10


def test_wide_blocks_are_not_packed():
    case = Case(program("O(3)", "512*V + 512*V**2", "typeof(x)", "linear(x, typeof(x))"))
    assert max(np.prod(s.tensor.shape) for s in case.program(**GPU).on_weights) < (512 * 12) ** 2 / 1.5


@pytest.mark.parametrize("name", slow_but(LOWERINGS, "signed orbits", "one axis at a time"))
def test_every_kind_of_basis_and_coupling(name, packing):
    assert interpreted_error(Case(LOWERINGS[name][0])) < 1e-10


@pytest.mark.parametrize("name", slow_but(LAYERS, "param and fixed", "harmonics and couple"))
def test_each_layer_and_its_reverse_mode(name, packing):
    assert interpreted_error(with_its_gradient(name)) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LOWERINGS, *LAYERS])
def test_two_derivatives_of_those(name):
    case = with_its_gradient(name) if name in LAYERS else Case(LOWERINGS[name][0])
    assert np.max(case.derivative_errors(**GPU)) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group", GROUPS)
def test_random_programs(group, seed, packing):
    source = random_program(group, seed)
    assert interpreted_error(Case(source)) < 1e-10, source
    source = random_program_with_sets(group, seed)
    assert SetCase(source, sizes=(3, 0, 1)).interpreted_error(**GPU) < 1e-9, source


@pytest.mark.parametrize("name", slow_but(WITH_EDGES, "a group that keeps no lengths, on listed edges"))
def test_values_with_sets(name, packing):
    assert SetCase(WITH_EDGES[name], sizes=(2, 0, 1)).interpreted_error(**GPU) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EDGES)
def test_two_derivatives_with_sets(name):
    assert np.max(SetCase(WITH_EDGES[name], sizes=(2, 0, 1)).derivative_errors(**GPU)) < 1e-9


class InChunks(SetCase):
    """Its package runs every batch in stages, and every stage in several chunks."""

    def emitted(self, **costs):
        package = self.package(**costs)
        limits = package.in_chunks.__globals__
        limits["MOST_AT_ONCE"] = 0
        in_chunks, self.stages = package.in_chunks, 0

        def in_three(stage, run, symbol, width, **arrays):
            self.stages += 1
            limits["_MOST_IN_A_CHUNK"] = -(-run.size(symbol) * max(width, 1) // 3)
            return in_chunks(stage, run, symbol, width, **arrays)

        package.in_chunks = in_three
        return package.apply


@pytest.mark.parametrize("name", ["stress through offsets", "opposite edges"])
def test_values_in_chunks(name):
    case = InChunks(WITH_EDGES[name], sizes=(2, 0, 1))
    assert case.value_error(**GPU) < 1e-10
    assert case.stages > 2


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, source in WITH_EDGES.items() if name != "many labels"])
def test_two_derivatives_in_chunks(name):
    case = InChunks(WITH_EDGES[name], sizes=(2, 0, 1))
    assert np.max(case.derivative_errors(**GPU)) < 1e-9
    assert case.stages


@pytest.mark.slow
def test_mace_in_chunks():
    case = InChunks(EXAMPLES / "mace.emlp", sizes=(3, 2), width=8)
    wanted = quickly(case.model.apply)(case.params, case.batch)
    assert relative(quickly(case.emitted(**GPU))(case.params, case.batch), wanted) < 1e-10
    assert case.stages > 4


@pytest.mark.slow
@pytest.mark.parametrize("name", [*test_examples.NAMES, *WITH_SETS])
def test_the_examples(name):
    path = EXAMPLES / f"{name}.emlp"
    if name in WITH_SETS:
        case = SetCase(path, sizes=(2, 1), **test_examples_with_sets.SMALL.get(name, {}))
    elif name in test_examples.ON_LATTICES:
        case = LatticeCase(path, 1, **test_examples.ON_LATTICES[name])
    else:
        case = Case(
            path, samples=1, **({"n": test_examples.SMALL[name]} if name in test_examples.SMALL else {})
        )
    assert case.value_error(**GPU) < 1e-9


DROPOUT = """model M over O(2) {
  set Body
  input x: 4*V per Body
  set Pair = pairs(Body)
  let paths = couple(source(dropout(x, 0.3), Pair), target(linear(x, V), Pair), Scalar + V**2)
  output y: typeof(paths) per Body = sum(paths*dropout(linear(inner(paths), copies(paths)*Scalar), 0.5), Pair)
}"""


def test_a_key_drops_the_same_copies_in_both_forms_with_tiles_or_without():
    case, key = SetCase(DROPOUT, sizes=(3, 2)), jax.random.key(1)
    plain = quickly(case.emitted(tiled_from=np.inf))
    wanted = plain(case.params, case.batch, key=key)
    assert relative(wanted, plain(case.params, case.batch)) > 0.1
    tiled = quickly(case.emitted(**GPU | {"tiled_from": 0}))
    assert relative(tiled(case.params, case.batch, key=key), wanted) < 1e-12
