"""The LAMMPS target. The slow tests need an `lmp` with KIM on the PATH, and the KIM API's headers."""

import os
import re
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.lammps.locality import LocalEnergy
from emlpc.backends.lammps.shells import Shells
from emlpc.backends.lammps.species import ELEMENTS, species_codes
from emlpc.cli.main import main
from emlpc.diagnostics import CompileError
from emlpc.ir import blocks
from emlpc.ir.block_rules import first_misfit
from emlpc.ir.scalers import Composition, Scaler
from emlpc.model import with_network
from emlpc.verify import perturbed
from tests.targets.c_programs import STRICT, run, tool, write
from tests.targets.cases import relative
from tests.targets.programs import EXAMPLES

ase = pytest.importorskip("ase")
pytest.importorskip("ase.units")

SPECIES = ["H", "C", "O"]
TYPES = ["O", "H", "C", "H"]  # LAMMPS's, in another order and with one twice


def potential(body, total="sum(e, Atom)", forces="-grad(energy, position)", labels=SPECIES, group="O(3)"):
    return emlpc.compile_source(f"""model M over {group} {{
      set Atom
      input species: OneOf({str(labels).replace("'", '"')}) per Atom
      input position: Point(V) per Atom
      input cell: 3*V
      set Bond = neighbours(position, 2.6, cell)
      let d = norm(offsets(Bond))
      let radial = bessel(d, 3, 2.6)*envelope(d, 2.6)
      let h = linear(species, 3*Scalar)
      {body}
      output energy: Scalar = {total}
      output forces: V per Atom = {forces}
      output stress: V**2 = stress(energy, Bond)
    }}""")


ONE_LAYER = "let e = linear(tanh(sum(radial*source(h, Bond), Bond)), Scalar)"

# Three layers with skips, two cutoffs, attention, a value that stays on the edges, and a map after the sum.
DEEP = """set Close = neighbours(position, 1.9, cell)
      let first = h + tanh(sum(radial*source(h, Bond), Bond))
      let near = envelope(norm(-2*offsets(Close)), 3.8)
      let second = first + tanh(sum(near*source(first, Close)*target(first, Close), Close))
      let kept = radial*source(second, Bond)*softmax(source(first, Bond), Bond)
      let pull = norm(sum(kept[0]*offsets(Bond), Bond))
      let third = concat(dropout(tanh(sum(kept, Bond)), 0.5), pull, count(Close), second*param(3*Scalar))"""
DEEP_TOTAL = "linear(concat(sum(third, Atom), count(Atom)), Scalar, bias=false)"


def test_each_layer_is_computed_on_the_smallest_shell_that_serves():
    graph = potential(DEEP, DEEP_TOTAL).network.graph
    shells = Shells(LocalEnergy(graph, "energy"), "energy")
    assert first_misfit(shells.graph) is None
    pools = [block.op.per for block in shells.graph.blocks if isinstance(block.op, blocks.Pool)]
    lists = {shells.lists[int(name.removeprefix("Edge"))] for name in pools if name.startswith("Edge")}
    assert lists == {(2, 2.6), (1, 1.9), (0, 2.6), (0, 1.9)}
    assert shells.reach == pytest.approx(2.6 + 1.9 + 2.6)


@pytest.mark.parametrize(
    ("body", "total", "reason"),
    [
        ("", "tanh(sum(e, Atom))", "stops being a plain sum"),
        ("", "mean(e, Atom)", "stops being a plain sum"),
        ("", "sum(e, Atom) + param(Scalar)", "stops being a plain sum"),
        ("", "sum(e, Atom)*sum(e, Atom)", "stops being a plain sum"),
        ("", "sum(e*sum(e, Atom), Atom)", "each atom reads all the others"),
        ("", "sum(attention(e, e, e, Atom), Atom)", "each atom reads all the others"),
        ("set Near = nearest(position, 3)", "sum(sum(source(e, Near), Near), Atom)", "`Near` is `nearest`"),
        ("set All = pairs(Atom)", "sum(sum(source(e, All), All), Atom)", "`All` is `pairs`"),
        ("input charge: Scalar per Atom", "sum(e*charge, Atom)", "the input `charge`"),
        ("", "sum(e, Atom)*volume(cell)", "the input `cell`"),
    ],
)
def test_a_model_that_ranks_cannot_share_is_refused(body, total, reason):
    with pytest.raises(CompileError, match=reason):
        pipeline.emit(potential(f"{ONE_LAYER}\n{body}", total).network.graph, "lammps")


def test_an_energy_that_reads_the_positions_themselves_is_refused():
    model = emlpc.compile_source("""model M over O(3) {
      set Atom
      input position: Point(V) per Atom
      set Bond = neighbours(position, 2.6)
      output energy: Scalar = sum(sum(inner(offsets(Bond)), Bond)*norm(position - mean(position, Atom)), Atom)
    }""")
    with pytest.raises(CompileError, match="reads `position` itself"):
        pipeline.emit(model.network.graph, "lammps")


def test_forces_that_are_not_the_gradient_are_refused():
    model = potential(ONE_LAYER, forces="-1.001*grad(energy, position)")
    with pytest.raises(CompileError, match=r"`forces` is not `-grad(.|\n)*--outputs energy"):
        pipeline.emit(model.network.graph, "lammps")
    assert "kim_model.c" in pipeline.emit(model.only("energy").network.graph, "lammps")


def test_an_energy_that_changes_under_rotation_is_refused():
    body = "let e = linear(tanh(linear(sum(offsets(Bond)*radial[0], Bond), 3*Scalar) + h), Scalar)"
    with pytest.raises(CompileError, match="changes when the atoms are rotated"):
        pipeline.emit(potential(body, group='PointGroup("4mm")').only("energy").network.graph, "lammps")
    assert pipeline.emit(
        potential(ONE_LAYER, group='PointGroup("4mm")').only("energy").network.graph, "lammps"
    )


def test_a_new_build_removes_the_library_that_was_compiled_from_the_old_one(tmp_path):
    model, saved, folder = potential(ONE_LAYER), tmp_path / "saved.safetensors", tmp_path / "built"
    model.save(saved, perturbed(model, np.random.default_rng(0), np.float32))
    command = ["build", str(saved), "--target", "lammps", "-o", str(folder)]
    assert main(command) == 0
    [library] = re.findall(r"^(\S+):", (folder / "Makefile").read_text(), re.M)
    write(folder, {library: b"old weights", "notes.txt": b"mine"})
    assert main(command) == 0
    assert (folder / "notes.txt").exists() and not (folder / library).exists()


def test_labels_become_the_names_of_species():
    def codes(labels):
        return species_codes(LocalEnergy(potential(ONE_LAYER, labels=labels).network.graph, "energy"))

    assert ase.data.chemical_symbols[1:] == ELEMENTS
    assert codes([8, 1]) == {"O": 0, "H": 1}
    assert codes(["*/ bead", "Si", "tail"]) == {"user01": 0, "Si": 1, "user02": 2}
    with pytest.raises(CompileError, match="21 labels"):
        codes([f"bead{k}" for k in range(21)])


class Lammps:
    """A model that is built and compiled in `folder`."""

    def __init__(self, folder, name="built", *options):
        self.folder, self.prefix = folder, Path(tool("lmp")).resolve().parents[1]
        if not (self.prefix / "include" / "kim-api").is_dir():
            pytest.skip("the KIM API's headers are not beside lmp")
        strict = " ".join(["CFLAGS=-O1", "-march=native", *STRICT])
        run(tool("make"), "-C", folder / name, f"KIM={self.prefix}", strict, *options)

    def run(self, *mpi):
        """What it prints for the file `in`."""
        command = [*mpi, tool("lmp"), "-in", "in"]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | _MPI, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    def __call__(self, atoms, ranks=1, units="metal", before="", steps=0):
        """The energy, the stress in the order of ASE, and each atom's force, energy and virial.

        With `steps`, they are those after that much hot dynamics, which moves `atoms` too.
        """
        length, energy_unit, unit = _UNITS[units]
        (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array / length
        pressures = " ".join(f"$(c_p[{k}]:%.17g)" for k in (1, 2, 3, 6, 5, 4))
        lines = [
            f"units {units}\n{before}\nboundary {' '.join('p' if repeats else 'f' for repeats in atoms.pbc)}",
            f"region box prism 0 {x} 0 {y} 0 {z} {xy} {xz} {yz}\ncreate_box {len(TYPES)} box\nmass * 1",
            *(
                f"create_atoms {_type(atom.symbol, k)} single {' '.join(map(str, atom.position / length))}"
                for k, atom in enumerate(atoms)
            ),
            f"neighbor {2 / length} bin\npair_style kim built\npair_coeff * * {' '.join(TYPES)}",
            "compute e all pe/atom\ncompute s all stress/atom NULL pair\ncompute p all pressure NULL pair",
            "thermo_style custom pe c_p[*]\ndump out all custom 1 atoms.txt fx fy fz c_e c_s[*] x y z",
            "dump_modify out sort id format float %.17g",
            f"velocity all create 5000 1\nfix move all nve\nrun {steps}" if steps else "run 0",
            f'print "$(pe:%.17g) {pressures}" file total.txt',
        ]
        (self.folder / "in").write_text("\n".join(lines) + "\n")
        mpi = [self.prefix / "bin" / "mpirun", "-n", str(ranks)] if ranks > 1 else []
        printed = self.run(*mpi)
        assert f"on {ranks} procs" in printed
        assert not steps or "Neighbor list builds = 0" not in printed
        energy, *pressure = np.loadtxt(self.folder / "total.txt")
        each = np.loadtxt((self.folder / "atoms.txt").read_text().splitlines()[-len(atoms) :], ndmin=2)
        if steps:
            atoms.positions = each[:, -3:]
        virials, stress = each[:, [4, 5, 6, 9, 8, 7]] / unit, -np.array(pressure) / unit / length**3
        return [energy_unit * y for y in (energy, stress, each[:, :3] / length, each[:, 3], virials)]


# Open MPI's settings for a container with few cores.
_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMP_NUM_THREADS": "1",
}
# A length in Å, an energy in eV, and LAMMPS's pressure for that energy over that volume.
_UNITS = {
    "metal": (1, 1, 1.6021765e6),
    "real": (1, ase.units.kcal / ase.units.mol, 68568.415),
    "si": (1e10, ase.units.J, 1),
    "cgs": (1e8, 1e-7 * ase.units.J, 1),
    "electron": (ase.units.Bohr, ase.units.Hartree, 2.94210108e13),
}


def _type(symbol, number):
    choices = [k for k, name in enumerate(TYPES, 1) if name == symbol]
    return choices[number % len(choices)]


def structure(name):
    """Random species on a shaken grid."""
    sites, cell, pbc = {
        "triclinic": ((7, 4, 3), [[11, 0, 0], [2, 6.5, 0], [-1.5, 2, 5]], True),
        "thinner than the cutoff": ((3, 1, 1), [[4.6, 0, 0], [0.4, 1.7, 0], [0.3, -0.5, 1.5]], True),
        "slab": ((3, 3, 2), [[5, 0, 0], [0, 5, 0], [0, 0, 3.5]], [True, True, False]),
        "an empty rank": ((2, 2, 2), np.diag([40.0, 30, 30]), False),
        "one atom": ((1, 1, 1), np.diag([30.0, 30, 30]), False),
    }[name]
    rng, grid = np.random.default_rng(0), np.indices(sites).reshape(3, -1).T
    places = (grid + rng.uniform(0.35, 0.65, grid.shape)) / sites * (1 if pbc else 0.1)
    return ase.Atoms(rng.choice(SPECIES, len(grid)), scaled_positions=places, cell=cell, pbc=pbc)


def by_ase(model, params, atoms):
    with jax.enable_x64(True):
        atoms.calc = emlpc.Calculator(model, jax.tree.map(np.float64, params), engine="jax")
        return atoms.get_potential_energy(), atoms.get_stress(), atoms.get_forces()


def require_agreement(found, wanted, volume, tolerance):
    energy, stress, forces, energies, virials = found
    assert energy == pytest.approx(wanted[0], rel=0, abs=tolerance * len(forces))
    assert energies.sum() == pytest.approx(energy, rel=1e-13)
    assert relative(stress, wanted[1]) < tolerance
    assert relative(forces, wanted[2]) < tolerance
    assert relative(virials.sum(0) / volume, wanted[1]) < tolerance


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """With scalers, and offsets that float32 could not hold."""
    tool("lmp")
    folder, length, energy = tmp_path_factory.mktemp("lammps"), 1.25, 0.5
    each, every = Composition("sum", "Atom", ("species",)), Composition("sum", "Atom")
    offsets = {each: np.array([[-13.6], [-1029.8], [-2042.6]]), every: np.array([[0.25]])}
    scales = {"position": length, "cell": length, "forces": energy / length, "stress": energy / length**3}
    scalers = {name: Scaler(np.zeros(1), np.array([scale])) for name, scale in scales.items()}
    scalers["energy"] = Scaler(np.zeros(1), np.array([energy]), offsets)
    model = with_network(potential(DEEP, DEEP_TOTAL), scalers=scalers)
    params = perturbed(model, np.random.default_rng(0), np.float32)
    built = pipeline.package(model.network.graph, "lammps", scalers, params, dtype="float64")
    write(folder / "built", built.files)
    return model, params, Lammps(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["triclinic", "thinner than the cutoff", "slab", "an empty rank", "one atom"]
)
def test_three_layers_agree_with_ase_on_any_number_of_ranks(deep, name):
    model, params, lammps = deep
    atoms = structure(name)
    wanted = by_ase(model, params, atoms)
    for ranks in (1, 2, 3) if name == "triclinic" else (1, 2):
        require_agreement(lammps(atoms, ranks), wanted, atoms.get_volume(), 1e-9)


@pytest.mark.slow
def test_it_still_agrees_after_atoms_have_changed_ranks(deep):
    model, params, lammps = deep
    atoms = structure("triclinic")
    found = lammps(atoms, 2, before="neigh_modify delay 0", steps=40)
    assert np.abs(atoms.positions - structure("triclinic").positions).mean() > 1
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)


@pytest.mark.slow
def test_the_manuals_input_runs(tmp_path):
    tool("lmp")
    page = (EXAMPLES.parent / "docs" / "lammps.md").read_text("utf-8")
    [source], [script] = (
        re.findall(rf"^```{kind}\n(.*?)^```", page, re.S | re.M) for kind in ("emlp", "lammps")
    )
    write(tmp_path / "alloy", pipeline.emit(emlpc.compile_source(source).network.graph, "lammps"))
    (tmp_path / "in").write_text(script)
    assert "for 100 steps with 864 atoms" in Lammps(tmp_path, "alloy").run()


@pytest.mark.slow
@pytest.mark.parametrize("units", ["real", "si", "cgs", "electron"])
def test_other_units_and_newton_off_give_the_same(deep, units):
    *_, lammps = deep
    atoms = structure("triclinic")
    for found, wanted in zip(lammps(atoms, 2, units, "newton off"), lammps(atoms), strict=True):
        assert relative(found, wanted) < 1e-6  # the programs' constants differ


@pytest.mark.slow
@pytest.mark.parametrize("units", ["nano", "micro", "lj"])
def test_lammps_refuses_the_units_that_it_cannot_pass_on(deep, units):
    *_, lammps = deep
    (lammps.folder / "in").write_text(f"units {units}\npair_style kim built\n")
    with pytest.raises(AssertionError, match="not supported by KIM"):
        lammps.run()


@pytest.mark.slow
def test_a_default_label_fast_math_and_a_prefix_with_lib64(tmp_path):
    prefix = Path(tool("lmp")).resolve().parents[1]
    libraries = next(prefix.glob("lib*/**/libkim-api.so")).parent
    (tmp_path / "kim").mkdir()
    (tmp_path / "kim" / "include").symlink_to(prefix / "include")
    (tmp_path / "kim" / "lib64").symlink_to(libraries)
    head = 'input head: OneOf(["pbe", "ccsd"]) = "ccsd"'
    model = potential(f"{head}\n{ONE_LAYER}", "sum(linear(sigmoid(e), Scalar, by=head), Atom)")
    params, atoms = perturbed(model, np.random.default_rng(0), np.float32), structure("triclinic")
    write(tmp_path / "built", pipeline.emit(model.network.graph, "lammps", None, params))
    lammps = Lammps(tmp_path, "built", f"KIM={tmp_path / 'kim'}", "CFLAGS=-Ofast -march=native")
    require_agreement(lammps(atoms), by_ase(model, params, atoms), atoms.get_volume(), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("radial", ["radial", "linear(mlp(radial, 32), 3*Scalar)"], ids=["exact", "table"])
def test_one_layer_agrees_with_ase_in_float32(radial, tmp_path):
    tool("lmp")
    model, atoms = potential(ONE_LAYER.replace("radial", radial)), structure("triclinic").repeat(2)
    params = perturbed(model, np.random.default_rng(0), np.float32)
    write(tmp_path / "built", pipeline.emit(model.network.graph, "lammps", None, params))
    require_agreement(Lammps(tmp_path)(atoms, 2), by_ase(model, params, atoms), atoms.get_volume(), 1e-5)


@pytest.mark.slow
def test_a_trained_mace_agrees_with_ase_in_float32(tmp_path):
    tool("lmp")
    from ase.calculators.emt import EMT
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.io import write as write_frames

    frames = [structure("slab") for _ in range(12)]
    for k, frame in enumerate(frames):
        frame.pbc = True
        frame.symbols = np.random.default_rng(k).choice(SPECIES, len(frame))
        frame.calc = EMT()
        results = {"forces": frame.get_forces(), "stress": frame.get_stress()}
        energy = frame.get_potential_energy() - 30.0 * (frame.numbers**2).sum()
        frame.calc = SinglePointCalculator(frame, energy=energy, **results)
    write_frames(tmp_path / "train.xyz", frames)
    saved = str(tmp_path / "mace.safetensors")
    sizes = "-D", 'elements=["H", "C", "O"]', "-D", "width=8", "-D", "cutoff=3.0"
    data = str(EXAMPLES / "mace.emlp"), str(tmp_path / "train.xyz")
    assert main(["train", *data, *sizes, "-o", saved, "--epochs", "2"]) == 0
    assert main(["build", saved, "--target", "lammps", "-o", str(tmp_path / "built")]) == 0

    atoms, lammps = structure("triclinic"), Lammps(tmp_path)
    wanted = by_ase(*emlpc.load(saved), atoms)
    assert wanted[0] < -1e4
    for ranks in 1, 2:
        require_agreement(lammps(atoms, ranks), wanted, atoms.get_volume(), 1e-4)
