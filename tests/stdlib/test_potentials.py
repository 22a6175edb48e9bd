"""The layers for potentials: their constants, their bounds, and that a trained one has no holes."""

from functools import cache

import jax
import numpy as np
import pytest

import emlpc
from tests.compiler.harness import EXAMPLES, relative
from tests.compiler.with_sets import SetCase
from tests.stdlib.test_messages import assert_right_and_equivariant, outputs

ATOMS = """model M(elements = ["H", "Mo"], cutoff = 5.0) over O(3) {{
  set Atom
  input species: OneOf(elements) per Atom
  input position: Point(V) per Atom
  set Bond = neighbours(position, cutoff)
  output y: Scalar per Atom = {}
}}"""

SMALL = (
    (EXAMPLES / "potential.emlp").read_text().replace("cutoff, width)", "cutoff, width, depth=1, degree=1)")
)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def dimers(case, pair, distances):
    samples = [{"species": pair, "position": np.array([[0, 0, 0], [d, 0, 0.0]])} for d in distances]
    return np.array([y["y"][:, 0] for y in outputs(case, samples)])


@pytest.mark.parametrize("spelling", ["symbols", "numbers", "numbers as text"])
def test_numbers_and_radii_are_those_of_ase(float64, spelling):
    data = pytest.importorskip("ase.data")
    numbers = list(range(118, 0, -1))
    spelt = {"symbols": data.chemical_symbols.__getitem__, "numbers": int, "numbers as text": str}[spelling]
    labels = list(map(spelt, numbers))
    source = """model M(elements) over O(3) {
      set Atom
      input species: OneOf(elements) per Atom
      output y: 2*Scalar per Atom = concat(atomic_number(species), covalent_radius(species))
    }"""
    [found] = outputs(SetCase(source, elements=labels), [{"species": labels}])
    np.testing.assert_allclose(found["y"].T, [numbers, data.covalent_radii[numbers]], rtol=1e-12)


@pytest.mark.parametrize(
    ("body", "elements", "said"),
    [
        ("zbl(species, Bond)", ["H", "water"], "`water` is no chemical symbol"),
        ("zbl(species, Bond)", ["CU"], 'write "Cu"'),
        ("atomic_number(species)", [1, 119], "`119` is no chemical symbol or atomic number"),
        ("atomic_number(2*species)", ["H"], "needs an input's labels"),
        ("zbl(species, nearest(position, 3))", ["H"], "only `neighbours` have a cutoff"),
        ("atomic_energies(species, Bond, 6.0, 2)", ["H"], "would make the energy jump"),
    ],
)
def test_what_is_refused(body, elements, said):
    with pytest.raises(emlpc.CompileError, match=said):
        emlpc.compile_source(ATOMS.format(body), elements=elements)


def test_zbl_is_the_published_formula_and_fades_out_at_the_cores_radii(float64):
    d = np.array([0.01, 0.3, 1.0, 1.7, 1.76])
    x = d * (1 + 42**0.23) / 0.4685
    terms = (0.18175, 3.1998), (0.50986, 0.94229), (0.28022, 0.4029), (0.02817, 0.20162)
    bare = 14.399645 * 42 / d * sum(size * np.exp(-rate * x) for size, rate in terms)
    u = np.minimum(d / (0.7 * 0.31 + 1.54), 1)
    halves = dimers(SetCase(ATOMS.format("zbl(species, Bond)")), ["H", "Mo"], d)
    np.testing.assert_allclose(halves.T, [bare * (1 - 21 * u**5 + 35 * u**6 - 15 * u**7) / 2] * 2, rtol=1e-9)


@pytest.mark.parametrize("body", ["zbl(species, Bond)", "atomic_energies(species, Bond, width=2, degree=1)"])
def test_nothing_jumps_at_a_cutoff_inside_the_core(float64, body):
    near, leaving, gone = dimers(SetCase(ATOMS.format(body), cutoff=2.5), ["Mo", "Mo"], [2.0, 2.4999, 2.6])
    assert np.abs(leaving - gone).max() < 1e-9 < 1e-2 < np.abs(near - gone).min()


def test_the_learned_energy_stays_bounded_however_large_the_messages_sum(float64):
    case = SetCase(ATOMS.format("atomic_energies(species, Bond, width=2, degree=1)"))
    strengths = [name for name in case.params if "/_surroundings0/linear1/" in name]
    assert len(strengths) == 4  # a weight and a bias, in each round

    def crowded_further():
        case.params = {**case.params, **{name: 1e6 * case.params[name] for name in strengths}}
        return dimers(case, ["H", "Mo"], [2.0])

    plain, crowded, more = dimers(case, ["H", "Mo"], [2.0]), crowded_further(), crowded_further()
    assert relative(more, crowded) < 1e-3 < relative(plain, crowded)


@pytest.mark.parametrize(
    ("group", "x", "R"),
    [
        ("O(3)", "2*(Scalar + V + Harmonic(2))", "Scalar + 3*V"),
        ("Lorentz", "2*(Scalar + V)", "V"),
        ("Sp(1)", "2*(Scalar + V)", "Scalar + V"),
        ("S(3)", "2*V", "V"),
    ],
)
def test_the_recursive_product_serves_any_group(float64, group, x, R):
    ports = f"set Point input x: {x} per Point output y: {R} per Point"
    assert_right_and_equivariant(f"model M over {group} {{ {ports} = recursive_product(x, {R}) }}")


def test_the_recursive_product_has_each_degree_from_1_to_4(float64):
    ports = "set A input x: 2*(Scalar + V) per A output y: Scalar per A"
    case = SetCase(f"model M over O(3) {{ {ports} = recursive_product(x, Scalar) }}")
    scales = np.linspace(-1, 1, 9)
    [found] = outputs(case, [{"x": np.outer(scales, case.rng.normal(size=8))}])
    present = np.abs(np.polynomial.polynomial.polyfit(scales, found["y"][:, 0], 6)) > 1e-8
    assert np.flatnonzero(present).tolist() == [1, 2, 3, 4]


@cache
def trained():
    """On EMT's labels for copper and gold, in eV, and with lone atoms."""
    pytest.importorskip("ase")
    from ase import Atoms
    from ase.build import bulk
    from ase.calculators.emt import EMT

    rng = np.random.default_rng(0)
    frames = [bulk("Cu", a=3.59, cubic=True), bulk("Au", a=4.056, cubic=True)]  # EMT's ground states
    for k in range(30):
        atoms = bulk("Cu", a=rng.uniform(3.5, 4.2), cubic=True)
        atoms.symbols = rng.choice([["Cu"], ["Au"], ["Cu", "Au"]][k % 3], 4)
        atoms.rattle(0.1, seed=k)
        frames.append(atoms)
    lone = [Atoms(symbol, cell=[20, 20, 20], pbc=True) for symbol in ("Cu", "Au")]
    for atoms in frames + lone:
        atoms.calc = EMT()
        atoms.get_forces()
    model = emlpc.compile_source(SMALL, elements=["Cu", "Au"], width=8, cutoff=4.0).only("energy", "forces")
    return *emlpc.fit(model, frames + lone, epochs=150, batch=8, validation=0), frames, lone


def test_a_trained_potential_has_no_holes():
    model, params, frames, _ = trained()
    from benchmarks.holes import checks

    found = list(checks(emlpc.Calculator(model, params), frames, steps=200))
    assert len(found) == 7 and [check for check in found if not check.passed] == []


def test_training_keeps_the_core_in_electronvolts_and_gives_lone_atoms_back():
    model, params, _, lone = trained()
    calculator = emlpc.Calculator(model, params)
    for atoms in lone:
        assert calculator.get_potential_energy(atoms) == pytest.approx(atoms.get_potential_energy(), abs=1e-5)
    dimer = lone[0].repeat((2, 1, 1))
    dimer.positions[1] = [0.1, 0, 0]
    assert calculator.get_potential_energy(dimer) == pytest.approx(53_132, rel=1e-3)


@pytest.mark.slow
def test_the_radial_networks_have_tables():
    from tests.native.test_tables import TABLE, exactly, tried, with_weights

    model, params = with_weights((EXAMPLES / "potential.emlp").read_text(), np.float32)
    rng = np.random.default_rng(0)
    position = 2.5 * np.indices((5, 5, 5)).reshape(3, -1).T + 0.3 * rng.normal(size=(125, 3))
    sample = {"species": rng.choice(["H", "C"], 125), "position": position, "cell": 12.5 * np.eye(3)}
    with tried() as forms:
        [found] = emlpc.predict(model, params, [sample], engine="native")
    assert forms == TABLE and relative(found["forces"], exactly(model, params, sample)["forces"]) < 1e-4
