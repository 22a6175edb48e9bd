"""No derivative, mask or cancellation relies on two computations of one value giving the same bits."""

import numpy as np
import pytest

import emlpc
from emlpc.ir import tensors as t
from emlpc.ir.interpreter import Interpreter
from emlpc.native import toolchain
from tests.compiler.harness import Case, relative, slow_if
from tests.compiler.random_programs import COMPARISONS, random_potential
from tests.compiler.with_sets import SetCase

STEP = 1e-6


class Recomputing(Interpreter):
    """The worst backend: each reader of an arithmetic result sees a rounding of its own."""

    rng = np.random.default_rng(0)

    def _compute(self, y, xs):
        roundings = (self.rng.choice([-2e-16, 3e-16], x.shape) for x in xs)
        xs = [
            x + x * e if _rounds(source) else x for source, x, e in zip(y.inputs, xs, roundings, strict=True)
        ]
        return super()._compute(y, xs)


def _rounds(x):
    match x.op:
        case t.Map(function):
            return function not in ("stored", "stop_gradient")
        case t.Scale(factor):
            return factor != -1
    return x.op.is_product or isinstance(x.op, t.Add)


def recomputed(case, arrays):
    program, machine = case.program(tiled_from=np.inf), Recomputing(case.params, arrays)
    machine.run(statement.tensor for statement in program.statements)
    return {name: machine.values[y] for name, y in program.outputs.items()}


@pytest.mark.parametrize("seed", range(3))
def test_random_potentials_survive_any_recomputation(seed):
    case = SetCase(random_potential(seed, length=len(COMPARISONS)), sizes=(4, 1))
    assert np.max(case.compared(recomputed(case, case.batch.arrays))) < 1e-9


@pytest.mark.parametrize(
    ("group", "x", "body"),
    [
        ("S(4)", "V + Scalar", "sign(differences(x[:4] * x[4]))"),
        ("S(1)", "2*Scalar", "sign(differences(x * x[0]))"),
        ("S(4) * O(2)", "V", "sign(norm(differences(x * exp(param(Scalar)))))"),
        ("S(4)", "V", "grad(max(x * x, V), x)"),
        ("S(4)", "V", "softmax(1e30 * x * x, V)"),
        ("S(4)", "2*V", "attention(1e30 * x, x, x, V)"),
        ("Trivial(1)", "3*Scalar", "softmax(1e30 * x * x)"),
    ],
)
def test_sites_and_copies_survive_any_recomputation(group, x, body):
    case = Case(
        f"model M over {group} {{ input x: {x}  let h = {body}  output y: typeof(h) = h }}", samples=9
    )
    assert relative(recomputed(case, {"x": case.x})["y"], case.oracle(case.params, case.x)) < 1e-9


def test_the_mask_between_the_two_forms_of_bessel_is_computed_once():
    case = Case("model M over O(3) { input x: V  output y: 3*Scalar = bessel(norm(x), 3, 5) }")
    tensors = [statement.tensor for statement in case.program().statements]
    [reader] = [y for y in tensors if any(x.op == t.Map("step") for x in y.inputs)]
    assert reader.op.is_stored


@pytest.mark.parametrize("engine", ["jax", "native"])
@pytest.mark.parametrize("seed", [pytest.param(seed, marks=slow_if(seed)) for seed in range(12)])
def test_forces_are_the_finite_differences_of_the_energy(seed, engine):
    if engine == "native" and not toolchain.find_compiler():
        pytest.skip("there is no C compiler")
    source = random_potential(seed)
    case = SetCase(source, sizes=(5,))
    position, charge = (case.samples[0][name] for name in ("position", "charge"))
    directions = case.rng.normal(size=(3, *position.shape))
    places = [position, *(position + sign * STEP * d for d in directions for sign in (1, -1))]
    samples = [{"position": place, "charge": charge} for place in places]
    here, *moved = emlpc.predict(case.model, case.params, samples, engine=engine)
    energies = np.reshape([y["energy"] for y in moved], (3, 2))
    measured = (energies[:, 1] - energies[:, 0]) / (2 * STEP)
    assert relative(np.tensordot(directions, here["forces"]), measured) < 1e-6, source
    assert relative(here["forces"], case.reference(case.params, case.samples[0])["forces"]) < 1e-9, source
