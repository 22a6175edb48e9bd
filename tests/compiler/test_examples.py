"""The examples without sets, as written and at sizes that the oracle can hold."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.verify import measure, perturbed
from tests.compiler.harness import EXAMPLES, WITH_SETS, Case, quickly, relative
from tests.compiler.on_lattices import LatticeCase

NAMES = [path.stem for path in sorted(EXAMPLES.glob("*.emlp")) if path.stem not in ("robots", *WITH_SETS)]
VARIANTS = [
    *(pytest.param(name, {}, id=name) for name in NAMES),
    pytest.param("invariant", {"G": "Lorentz", "k": 4}, id="invariantLorentz", marks=pytest.mark.slow),
]
NOT_COMPACT = ("mixed", "symplectic", "rigid")
SMALL = {"cloud": 5, "gcnn": 4, "graph": 4, "sets": 5, "waveform": 12}
ON_LATTICES = {"unet": {"n": 4, "width": 1}, "eddies": {"n": 2, "width": 1}, "digits": {"width": 1}}
ON_LATTICES["steerable"] = {"n": 5, "width": 1}
ON_LATTICES["wilson"] = {"n": 3, "width": 1}

each = pytest.mark.parametrize(("name", "defines"), VARIANTS)


@each
def test_it_agrees_with_the_oracle(name, defines):
    if name in ON_LATTICES:
        assert LatticeCase(EXAMPLES / f"{name}.emlp", 1, **ON_LATTICES[name]).interpreted_error() < 1e-10
        return
    sizes = {"n": SMALL[name]} if name in SMALL else {}
    assert Case(EXAMPLES / f"{name}.emlp", samples=1, **defines, **sizes).interpreted_error() < 1e-10


@each
def test_it_draws_no_warning_and_is_equivariant(name, defines):
    model = emlpc.compile(EXAMPLES / f"{name}.emlp", **defines)
    assert model.warnings == ()
    compact = name not in NOT_COMPACT and "G" not in defines
    dtype, bound = (np.float32, 1e-5) if compact else (np.float64, 1e-10)
    rng, apply = np.random.default_rng(0), quickly(model.apply)
    params, x = perturbed(model, rng, dtype), rng.normal(size=(4, model.input_rep.size))
    y = apply(params, x)
    assert y.dtype == dtype
    assert np.std(y, axis=0).max() > 0
    for g in (model.input_rep.group.sample(rng) for _ in range(6)):
        assert (
            relative(apply(params, model.input_rep.act(g, x)), model.output_rep.act(g, np.asarray(y))) < bound
        )


@pytest.mark.slow
@each
def test_it_is_equivariant_in_float64_with_the_default_compiler(name, defines):
    assert measure(emlpc.compile(EXAMPLES / f"{name}.emlp", **defines)).error < 1e-10


def test_the_elastic_law_has_no_stress_at_rest():
    model = emlpc.compile(EXAMPLES / "elastic.emlp")
    params = perturbed(model, np.random.default_rng(0), float)
    at_rest, strained = quickly(model.apply)(params, np.array([[0.0] * 6, [0.1] * 6]))
    assert abs(at_rest).max() < 1e-15 < abs(strained).max()


def test_the_ethanol_forces_are_the_energy_s_slope():
    model = emlpc.compile(EXAMPLES / "ethanol.emlp")
    rng = np.random.default_rng(0)

    def energy(x, params):
        outputs = model.apply(params, {"position": x})
        return outputs["energy"][0], outputs["force"]

    slope, force = quickly(jax.grad(energy, has_aux=True))(rng.normal(size=27), perturbed(model, rng, float))
    assert relative(force, -slope) < 1e-10
