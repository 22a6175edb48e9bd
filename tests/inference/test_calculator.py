"""The ASE calculator, against ASE's own Lennard-Jones potential."""

from dataclasses import replace

import numpy as np
import pytest

import emlpc
from emlpc.inference import hessian
from emlpc.inference.moving import Moving
from emlpc.inference.running import Runner
from emlpc.ir.scalers import Composition, Scaler
from emlpc.model import with_network
from emlpc.native.toolchain import find_compiler
from tests.training.with_sets import PAIR, with_weights

pytest.importorskip("ase")
pytest.importorskip("vesin")
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.lj import LennardJones
from ase.filters import FrechetCellFilter
from ase.io import read
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from ase.stress import voigt_6_to_full_3x3_stress

TRIO = [[0, 0, 0], [0.1, 1.1, 0.3], [0.4, 0.5, 1.3]]
SKEWED = np.array([[2.9, 0, 0], [7, 2.5, 0], [-5, 4, 2.8]])
STRUCTURES = {
    "thin": Atoms("Ar3", TRIO, cell=[1.05, 6, 5], pbc=True),
    "skewed": Atoms("Ar3", TRIO, cell=SKEWED, pbc=True),
    "left-handed": Atoms("Ar3", TRIO, cell=SKEWED[::-1], pbc=True),
    "outside": Atoms(
        "Ar3", TRIO + np.array([[9, 0, -4], [0, -7, 2], [1, 1, 1]]) @ SKEWED, cell=SKEWED, pbc=True
    ),
    "one atom": Atoms("Ar", [[0.3, -8, 5]], cell=[[1.1, 0, 0], [0.3, 1.2, 0], [0.2, 0.1, 1.3]], pbc=True),
    "slab": Atoms("Ar3", TRIO, cell=[[2.2, 0, 0], [1, 2.4, 0], [0, 0, 2]], pbc=[True, True, False]),
    "wire": Atoms("Ar3", TRIO, cell=[0, 2.3, 0], pbc=[False, True, False]),
    "in a box": Atoms("Ar3", TRIO, cell=[2, 2, 2]),
    "molecule": Atoms("HAr2", TRIO),
    "lone atom": Atoms("Ar"),
    "far apart": Atoms("Ar2", [[0, 0, 0], [9, 0, 0]], cell=[20, 20, 20], pbc=True),
}


@pytest.fixture(scope="module", params=["jax", "native"])
def calculator(request):
    if request.param == "native" and find_compiler() is None:
        pytest.skip("there is no C compiler")
    return emlpc.Calculator(*with_weights(PAIR), engine=request.param)


@pytest.fixture
def calls(monkeypatch):
    """The outputs of each run of a network, and the padded sizes of its batch."""
    found, run = [], Runner._run

    def recorded(self, samples, sizes):
        result = run(self, samples, sizes)
        found.append((set(self.model.outputs), str(sizes)))
        return result

    def repeated(self, function, attempt=Moving._attempt):
        found.append((set(function.program.shapes), "any"))
        return attempt(self, function)

    monkeypatch.setattr(Runner, "_run", recorded)
    monkeypatch.setattr(Moving, "_attempt", repeated)
    return found


@pytest.mark.parametrize("name", STRUCTURES)
def test_it_equals_ases_own(name, calculator):
    atoms, has_volume = STRUCTURES[name], STRUCTURES[name].cell.rank == 3
    for key in ["stress"] * int(has_volume) + ["energy", "free_energy", "forces"]:
        found, wanted = calculator.get_property(key, atoms), LennardJones().get_property(key, atoms)
        assert np.shape(found) == np.shape(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-11)
    if not has_volume:
        with pytest.raises(PropertyNotImplementedError):
            calculator.get_stress(atoms)


def test_a_crystal_melts_at_one_energy_and_compiles_at_most_twice(calls):
    atoms = bulk("Ar", "fcc", a=1.61, cubic=True).repeat(2)  # a shell of 48 lies just beyond the cutoff
    atoms.set_masses(np.ones(len(atoms)))
    atoms.set_velocities(np.random.default_rng(0).normal(size=(len(atoms), 3)) * 2)
    atoms.calc = emlpc.Calculator(*with_weights(PAIR), engine="jax")
    dynamics = VelocityVerlet(atoms, 0.002)
    energies = np.array(
        [(atoms.get_potential_energy(), atoms.get_total_energy()) for _ in dynamics.irun(150)]
    )
    assert np.ptp(energies[:, 1]) < 0.005 * np.ptp(energies[:, 0])
    assert len(calls) == 151 and all(outputs == {"energy", "forces"} for outputs, _ in calls)
    assert len({sizes for _, sizes in calls}) <= 2


def test_a_cell_relaxes_with_one_call_a_step(calculator, calls):
    atoms = bulk("Ar", "fcc", a=1.6, cubic=True)
    atoms.rattle(0.02)
    atoms.calc = calculator
    optimiser = BFGS(FrechetCellFilter(atoms), logfile=None, maxstep=0.03)
    assert optimiser.run(fmax=1e-4, steps=100)
    assert len(calls) <= optimiser.nsteps + 2
    atoms.calc = LennardJones()
    assert np.abs(atoms.get_stress()).max() < 1e-3 and np.abs(atoms.get_forces()).max() < 1e-3


@pytest.mark.parametrize("name", ["skewed", "slab", "molecule"])
def test_a_structure_that_changes_in_any_way_gets_what_predict_gives(name, calculator, calls):
    """In other units, with an offset for each label. Moves are small and large, and some are far."""
    model, params = with_weights(PAIR)
    offsets = {Composition("sum", "Atom", ("species",)): np.array([[-13.0], [500.0]])}
    scalers = {k: Scaler(np.zeros(1), np.array(2.0)) for k in ("position", "cell", "forces")}
    model = with_network(model, scalers={**scalers, "energy": Scaler(np.ones(1), np.array(3.0), offsets)})
    atoms, rng = STRUCTURES[name].copy(), np.random.default_rng(0)
    atoms.calc = emlpc.Calculator(model, params, engine="auto" if calculator.engine == "native" else "jax")
    for step in range(24 if calculator.engine == "native" else 2):
        atoms.positions += rng.normal(size=(3, 3)) * (0.3 if step % 5 == 4 else 0.01) + 1e3 * (step == 7)
        atoms.positions[0] += 50 * atoms.cell[0] * ((step == 9) - (step == 11))
        atoms.set_cell(atoms.cell * (1.02 if step % 3 else 1))
        atoms.symbols[1] = "H" if step // 6 % 2 else "Ar"
        atoms.pbc[1] &= step < 20
        [wanted] = emlpc.predict(model, params, [atoms], engine=calculator.engine)
        calls.clear()
        np.testing.assert_allclose(atoms.get_forces(), wanted["forces"], rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(atoms.get_potential_energy(), wanted["energy"][0], rtol=1e-8)
        is_repeated = calculator.engine == "native" and not (step in (9, 10) and name != "molecule")
        assert [sizes == "any" for _, sizes in calls] == [is_repeated]


def test_indices_that_follow_from_the_edges_change_with_them():
    model, params = with_weights("""model Opposite over O(3) {
      set Atom
      input position: Point(V) per Atom
      set Bond = neighbours(position, 1.5)
      let d = norm(offsets(Bond))
      output energy: Scalar = sum(sum(reverse(d*source(sum(d, Bond), Bond), Bond)/d**3, Bond), Atom)
    }""")
    atoms = Atoms("H4", calculator=emlpc.Calculator(model, params))
    for places in [0, 1, 2.2, 9], [0, 2.1, 9, 1], [1, 0, 2.3, 3], [0, 1, 5, 9]:
        atoms.positions[:, 0] = places
        [wanted] = emlpc.predict(model, params, [atoms])
        np.testing.assert_allclose(atoms.get_potential_energy(), wanted["energy"][0], rtol=1e-12)


def test_other_inputs_and_outputs_from_a_checkpoint(tmp_path):
    model, params = with_weights("""model Charged over O(3) {
      set Atom
      input position: V per Atom
      input field: V = [0, 0, 0]
      output dipole: V = sum(position, Atom)
      output Energy: Scalar = -inner(dipole, field)
    }""")
    model.save(tmp_path / "c", params)
    atoms = Atoms("H2", [[1, 0, 0], [0, 2, 0]], calculator=emlpc.Calculator(tmp_path / "c"))
    assert atoms.get_potential_energy() == 0
    atoms.info["field"] = np.array([1.0, 0, 0])
    assert atoms.get_potential_energy() == -1
    atoms.info["field"][1] = 1
    assert atoms.get_potential_energy() == -3
    assert atoms.get_dipole_moment().tolist() == [1, 2, 0]
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_forces()


def test_an_unknown_element_is_named(calculator):
    with pytest.raises(ValueError, match="unknown label 'He' at element 1"):
        calculator.get_potential_energy(Atoms("HHe", TRIO[:2]))


def test_predict_gives_a_slab_the_stress_of_its_box():
    slabs = [STRUCTURES[name] for name in ("slab", "thin", "in a box")]
    watching = PAIR.replace("output forces", "output room: Scalar = volume(cell)  output forces")
    for source in PAIR, watching:
        found = emlpc.predict(*with_weights(source), slabs)
        for atoms, result in zip(slabs, found, strict=True):
            wanted = voigt_6_to_full_3x3_stress(LennardJones().get_stress(atoms))
            np.testing.assert_allclose(result["stress"], wanted.ravel(), atol=1e-11)
    assert [result["room"] > 0 for result in found] == [False, True, False]


def test_each_of_ases_properties_has_ases_shape():
    model, params = with_weights("""model Many over O(3) {
      set Atom
      input position: V per Atom
      output energy: Scalar = sum(inner(position), Atom)
      output Stresses: V**2 per Atom = outer(position, position)
      output born_effective_charges: V**2 per Atom = outer(position, position)
      output dielectric_tensor: V**2 = sum(outer(position, position), Atom)
      output charge: Scalar per Atom = inner(position)
      output own: Scalar = 2*energy
    }""")
    atoms = Atoms("H3", TRIO, cell=[9, 9, 9], calculator=emlpc.Calculator(model, params))
    np.testing.assert_allclose(atoms.get_stresses(voigt=False), np.einsum("ax,ay->axy", TRIO, TRIO))
    assert atoms.calc.get_property("own", atoms) == pytest.approx(2 * np.square(TRIO).sum())
    shapes = {
        "stresses": (3, 6),
        "born_effective_charges": (3, 3, 3),
        "dielectric_tensor": (3, 3),
        "charges": (3,),
    }
    found = atoms.get_properties(list(shapes))
    assert {name: found[name].shape for name in shapes} == shapes
    atoms.calc.calculate(atoms, None)
    assert atoms.calc.results["energy"] == pytest.approx(np.square(TRIO).sum())


def test_a_files_charges_are_read_and_other_atoms_take_the_default(tmp_path):
    model, params = with_weights("""model Charges over O(3) {
      set Atom
      input charge: Scalar per Atom = 1
      output energy: Scalar = sum(charge*charge, Atom)
    }""")
    calculator, path = emlpc.Calculator(model, params), tmp_path / "q.xyz"
    path.write_text("2\nProperties=species:S:1:pos:R:3:charge:R:1\nNa 0 0 0 1\nCl 0 0 2 -2\n")
    assert Atoms("H3", TRIO, calculator=calculator).get_potential_energy() == 3
    assert calculator.get_potential_energy(read(path)) == 5
    atoms = read(path)
    atoms.calc = calculator
    assert atoms.get_potential_energy() == 5 == emlpc.predict(model, params, path)[0]["energy"]
    atoms.set_initial_charges([3, 0])
    assert atoms.get_potential_energy() == 9


@pytest.mark.parametrize("name", ["thin", "one atom", "slab", "molecule", "lone atom"])
def test_the_hessian_is_the_derivative_of_ases_forces(name, calculator, monkeypatch):
    monkeypatch.setattr(hessian, "_MOST_ROWS", 100)  # so that it takes several runs
    atoms = STRUCTURES[name]
    wanted = differenced(LennardJones(), atoms)
    np.testing.assert_allclose(calculator.get_hessian(atoms), wanted, atol=1e-7 * (1 + abs(wanted).max()))


@pytest.mark.parametrize("outputs", [["energy"], ["energy", "forces"]])
def test_the_hessian_is_in_the_datas_units(outputs):
    model, params = with_weights(PAIR)
    scales = {"position": 2.0, "energy": 3.0, "forces": 1.5}
    model = with_network(model, scalers={k: Scaler(np.zeros(1), np.array(x)) for k, x in scales.items()})
    atoms = STRUCTURES["molecule"]
    wanted = differenced(emlpc.Calculator(model, params), atoms)
    found = emlpc.Calculator([(model.only(*outputs), params)] * 2).get_hessian(atoms)
    np.testing.assert_allclose(found, wanted, atol=1e-7 * abs(wanted).max())
    with pytest.raises(PropertyNotImplementedError):
        emlpc.Calculator(model.only("energies"), params).get_hessian(atoms)


def differenced(calculator, atoms, step=1e-6):
    def forces(move):
        moved = atoms.copy()
        moved.positions += move.reshape(-1, 3)
        return calculator.get_forces(moved).ravel()

    return np.stack([forces(-move) - forces(move) for move in step * np.eye(3 * len(atoms))], 1) / (2 * step)


def test_an_edge_much_shorter_than_any_trained_on_is_warned_of_once(caplog):
    model, params = with_weights(PAIR)
    model = with_network(model, shortest={"Bond": np.ones((2, 2))})
    dimers = [Atoms("Ar2", [[0, 0, 0], [0, 0, d]]) for d in np.linspace(1.5, 0.5, 41)]
    calculator = emlpc.Calculator(model, params, engine="jax")
    for atoms in dimers:
        calculator.get_potential_energy(atoms)
        assert not caplog.text or atoms.positions.max() < 0.8
    emlpc.predict(model, params, dimers[:20], engine="jax")
    assert caplog.text.count("between Ar and Ar") == 1
    emlpc.predict(model, params, dimers, engine="jax")
    assert caplog.text.count("between Ar and Ar") == 2


def test_a_label_that_was_not_trained_on_is_refused():
    model, params = with_weights(PAIR)
    graph = model.network.graph
    inputs = {**graph.inputs, "species": replace(graph.inputs["species"], untrained=("H",))}
    model, atoms = with_network(model, graph=replace(graph, inputs=inputs)), STRUCTURES["molecule"]
    for run in (
        lambda: emlpc.predict(model, params, [atoms]),
        lambda: emlpc.Calculator(model, params).get_potential_energy(atoms),
        lambda: model.batch([atoms]),
    ):
        with pytest.raises((emlpc.CompileError, ValueError), match="not trained on the label 'H'"):
            run()
