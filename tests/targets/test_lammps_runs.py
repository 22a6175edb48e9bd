"""The LAMMPS target in LAMMPS. They need an `lmp` on the PATH, with the KIM API's headers beside it.

The pair style's tests also need the headers of LAMMPS, in the folder that the variable LAMMPS names.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.cli.main import main
from emlpc.verify import perturbed
from tests.targets.c_programs import STRICT, run, tool, write
from tests.targets.cases import relative
from tests.targets.lammps_models import (
    DEEP,
    DEEP_TOTAL,
    INPUTS,
    ONE_LAYER,
    SPECIES,
    TABULATED,
    ase,
    by_ase,
    potential,
    require_agreement,
    scaled,
    structure,
)
from tests.targets.programs import EXAMPLES

pytest.importorskip("ase.units")
pytestmark = pytest.mark.slow

TYPES = ["O", "H", "C", "H"]  # LAMMPS's, in another order and with one twice
PLUGIN = "plugin load built/plugin.so\n"
STYLES = {"plugin": f"{PLUGIN}pair_style emlpc/built", "kim": "pair_style kim built"}
STYLES = {name: f"{lines}\npair_coeff * * {' '.join(TYPES)}" for name, lines in STYLES.items()}
each_style = pytest.mark.parametrize("style", STYLES)


def build(folder, model, name="built", **options):
    """Write the model with random weights, and return those."""
    tool("lmp")
    params = perturbed(model, np.random.default_rng(0), np.float32)
    graph, scalers = model.network.graph, model.network.scalers
    write(folder / name, pipeline.emit(graph, "lammps", scalers, params, name=name, **options))
    return params


class Lammps:
    """A model that is built in `folder`, and compiled for one style."""

    def __init__(self, folder, style, name="built", *options):
        self.folder, self.style, self.prefix = folder, style, Path(tool("lmp")).resolve().parents[1]
        if style == "kim" and not (self.prefix / "include" / "kim-api").is_dir():
            pytest.skip("the KIM API's headers are not beside lmp")
        if style == "plugin" and "LAMMPS" not in os.environ:
            pytest.skip("the variable LAMMPS names no headers")
        strict = " ".join(["CFLAGS=-O1", "-march=native", *STRICT]), "CXXFLAGS=-O1 -Wall -Wextra"
        goal = "plugin" if style == "plugin" else f"KIM={self.prefix}"
        run(tool("make"), "-C", folder / name, goal, *strict, *options)

    def run(self, *mpi):
        """What it prints for the file `in`."""
        command = [*mpi, tool("lmp"), "-in", "in"]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | _MPI, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        return done.stdout

    def __call__(self, atoms, ranks=1, units="metal", before="", steps=0, pair=None, after="", box=""):
        """The energy, the stress in the order of ASE, and each atom's force, energy and virial.

        With `steps`, they are those after that much hot dynamics, which moves `atoms` too.
        """
        length, energy_unit, unit = _UNITS[units]
        (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array / length
        pressures = " ".join(f"$(c_p[{k}]:%.17g)" for k in (1, 2, 3, 6, 5, 4))
        lines = [
            f"units {units}\n{before}\nboundary {' '.join('p' if repeats else 'f' for repeats in atoms.pbc)}",
            f"region box prism 0 {x} 0 {y} 0 {z} {xy} {xz} {yz}\ncreate_box {len(TYPES)} box {box}\nmass * 1",
            *(
                f"create_atoms {_type(atom.symbol, k)} single {' '.join(map(str, atom.position / length))}"
                for k, atom in enumerate(atoms)
            ),
            f"neighbor {2 / length} bin\n{pair or STYLES[self.style]}\n{after}",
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
    "OMPI_MCA_btl": "self,vader",  # shared memory alone
    "OMP_NUM_THREADS": "1",
}
# A length in Å, an energy in eV, and LAMMPS's pressure for that energy over that volume.
_UNITS = {
    "metal": (1, 1, 1.6021765e6),
    "real": (1, ase.units.kcal / ase.units.mol, 68568.415),
    "si": (1e10, ase.units.J, 1),
    "cgs": (1e8, 1e-7 * ase.units.J, 1),
    "lj": (1, 1, 1),
    "nano": (10, 1e-21 * ase.units.J, 1),
    "electron": (ase.units.Bohr, ase.units.Hartree, 2.94210108e13),
}


def _type(symbol, number):
    choices = [k for k, name in enumerate(TYPES, 1) if name == symbol]
    return choices[number % len(choices)]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("lammps"), scaled(potential(DEEP, DEEP_TOTAL))
    return model, build(folder, model, dtype="float64"), folder


@each_style
@pytest.mark.parametrize(
    "name", ["triclinic", "thinner than the cutoff", "slab", "an empty rank", "one atom"]
)
def test_three_layers_agree_with_ase_on_any_number_of_ranks(deep, name, style):
    model, params, folder = deep
    atoms, lammps = structure(name), Lammps(folder, style)
    wanted = by_ase(model, params, atoms)
    for ranks in (1, 2, 3) if name == "triclinic" else (1, 2):
        require_agreement(lammps(atoms, ranks), wanted, atoms.get_volume(), 1e-9)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("processors 2 2 1", ""),
        ("processors 1 1 4", ""),  # slabs so thin that a row passes through other ranks
        ("comm_style tiled", "balance 0.9 rcb"),
        ("newton off", "comm_modify cutoff 9 vel yes"),
    ],
)
def test_rows_reach_their_ghosts_in_any_layout(deep, before, after):
    model, params, folder = deep
    atoms = structure("triclinic")
    found = Lammps(folder, "plugin")(atoms, 4, before=before, after=after)
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)


def test_both_styles_give_each_atom_the_same(deep):
    atoms = structure("triclinic")
    for found, wanted in zip(*(Lammps(deep[2], style)(atoms, 2) for style in STYLES), strict=True):
        assert relative(found, wanted) < 1e-12


@each_style
def test_it_still_agrees_after_atoms_have_changed_ranks(deep, style):
    model, params, folder = deep
    atoms = structure("triclinic")
    found = Lammps(folder, style)(atoms, 2, before="neigh_modify delay 0", steps=40)
    assert np.abs(atoms.positions - structure("triclinic").positions).mean() > 1
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)


def test_it_adds_to_a_longer_style_and_to_another_model(deep):
    folder, atoms, types = deep[2], structure("triclinic"), " ".join(TYPES)
    build(folder, potential(TABULATED), "other")
    lammps, _ = Lammps(folder, "plugin"), Lammps(folder, "plugin", "other")
    loads = f"{PLUGIN}plugin load other/plugin.so\n"
    styles = {"emlpc/built": types, "lj/cut 7": "0.01 1.2", "emlpc/other": types}
    parts = [lammps(atoms, pair=f"{loads}pair_style {x}\npair_coeff * * {y}") for x, y in styles.items()]
    lines = [f"pair_coeff * * {x.split()[0]} {y}" for x, y in styles.items()]
    found = lammps(atoms, 2, pair="\n".join([f"{loads}pair_style hybrid/overlay {' '.join(styles)}", *lines]))
    for total, *terms in zip(found, *parts, strict=True):
        assert relative(total, sum(terms)) < 1e-5


def test_a_type_that_is_null_is_left_out(deep):
    model, params, folder = deep
    atoms = structure("triclinic")
    pair = f"{PLUGIN}pair_style hybrid emlpc/built zero 5\n"
    pair += "pair_coeff * * emlpc/built NULL H C H\npair_coeff 1 * zero"
    energy, stress, *each = Lammps(folder, "plugin")(atoms, 2, pair=pair)
    kept = atoms.numbers != 8
    assert not any(x[~kept].any() for x in each)
    found = energy, stress, *(x[kept] for x in each)
    require_agreement(found, by_ase(model, params, atoms[kept]), atoms.get_volume(), 1e-9)


def test_inputs_keep_their_defaults_or_are_set(tmp_path):
    model, atoms = scaled(potential(INPUTS), ("species", "head")), structure("slab")
    params = build(tmp_path, model, dtype="float64")
    lammps = Lammps(tmp_path, "plugin")
    require_agreement(lammps(atoms, 2), by_ase(model, params, atoms), atoms.get_volume(), 1e-9)
    command = ["make", "-C", tmp_path / "built", f"KIM={lammps.prefix}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "pair_style kim would get wrong shear stresses" in done.stderr  # since the field is not 0
    atoms.info = {"head": "r2-scan", "charge": [2, 0.25], "field": [0.1, 0.2, 0]}
    atoms.arrays |= {"moment": np.full(len(atoms), -1.0), "spin": np.full(len(atoms), "up")}
    words = "emlpc/built spin up field 0.1 0.2 0 head r2-scan moment -1 charge 2 0.25"
    found = lammps(atoms, 2, pair=STYLES["plugin"].replace("emlpc/built", words))
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)
    for words, reason in (
        ("head hf", "`hf` is no trained label of `head`.*pbe r2-scan"),
        ("charge 1", "needs 2"),
    ):
        with pytest.raises(AssertionError, match=reason):
            lammps(atoms, pair=f"{PLUGIN}pair_style emlpc/built {words}")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("O H C H", "O H C", "a species or NULL for each of the 4"),
        ("O H C H", "O H C Cu", "`Cu` is no trained species; the model has H C O"),
        ("O H C H", "O H C NULL", "coeffs are not set"),
        ("emlpc/built", "emlpc/built charge 1", "`charge` is no input with a default; the model has none"),
    ],
)
def test_a_wrong_command_is_refused(deep, old, new, reason):
    with pytest.raises(AssertionError, match=reason):
        Lammps(deep[2], "plugin")(structure("slab"), pair=STYLES["plugin"].replace(old, new))


def test_bonded_neighbours_are_seen_or_refused(deep):
    model, params, folder = deep
    atoms, lammps = structure("slab"), Lammps(folder, "plugin")
    options = {
        "before": "atom_style bond",
        "box": "bond/types 1 extra/bond/per/atom 1 extra/special/per/atom 1",
    }
    bond = "bond_style zero\nbond_coeff *\ncreate_bonds single/bond 1 1 2"
    with pytest.raises(AssertionError, match="would not see bonded neighbours"):
        lammps(atoms, after=bond, **options)
    found = lammps(atoms, after=f"special_bonds lj/coul 1e-100 1 1\n{bond}", **options)
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)


def test_the_bonds_of_a_template_are_seen_or_refused(deep):
    model, params, folder = deep
    atoms, lammps = structure("slab"), Lammps(folder, "plugin")
    sections = ["Coords\n\n1 0 0 0\n2 1 0 0", "Types\n\n1 1\n2 2", "Bonds\n\n1 1 1 2"]
    sections += ["Special Bond Counts\n\n1 1 0 0\n2 1 0 0", "Special Bonds\n\n1 2\n2 1"]
    (folder / "dimer").write_text("\n\n".join(["a dimer", "2 atoms\n1 bonds", *sections]) + "\n")
    options = {"before": "molecule dimer dimer\natom_style template dimer", "box": "bond/types 1"}
    with pytest.raises(AssertionError, match="would not see bonded neighbours"):
        lammps(atoms, **options)
    found = lammps(atoms, after="special_bonds lj/coul 1 1 1", **options)
    require_agreement(found, by_ase(model, params, atoms), atoms.get_volume(), 1e-9)


def test_a_style_that_was_made_without_mpi_serves_one_rank(tmp_path):
    model, atoms = potential(ONE_LAYER), structure("slab")
    wanted = by_ase(model, build(tmp_path, model), atoms)
    lammps = Lammps(tmp_path, "plugin", "built", "MPI=")
    require_agreement(lammps(atoms), wanted, atoms.get_volume(), 1e-5)
    with pytest.raises(AssertionError, match="it was made without MPI"):
        lammps(atoms, 2)


def test_headers_that_are_missing_or_of_another_release_are_refused(tmp_path):
    build(tmp_path, potential(ONE_LAYER))
    done = subprocess.run(
        ["make", "-C", tmp_path / "built", "plugin", "LAMMPS=."], capture_output=True, text=True
    )
    assert "lacks the C++ headers" in done.stderr and not (tmp_path / "built" / "exchanging.o").exists()
    with pytest.raises(AssertionError, match="headers of LAMMPS 3 Mar 2020, which do not fit"):
        Lammps(tmp_path, "plugin", "built", "RELEASE=3 Mar 2020")(structure("slab"))


@each_style
def test_the_manuals_input_runs(tmp_path, style):
    tool("lmp")
    page = (EXAMPLES.parent / "docs" / "lammps.md").read_text("utf-8")
    [source], [script, *_] = (
        re.findall(rf"^```{kind}\n(.*?)^```", page, re.S | re.M) for kind in ("emlp", "lammps")
    )
    build(tmp_path, emlpc.compile_source(source), "alloy")
    if style == "kim":
        script = re.sub("plugin load.*\npair_style.*", "pair_style kim alloy", script)
    (tmp_path / "in").write_text(script)
    assert "for 100 steps with 864 atoms" in Lammps(tmp_path, style, "alloy").run()


@each_style
@pytest.mark.parametrize("units", ["real", "si", "cgs", "electron", "nano", "lj"])
def test_other_units_and_newton_off_give_the_same_or_are_refused(deep, units, style):
    atoms, lammps = structure("triclinic"), Lammps(deep[2], style)
    if units == "lj" or (units, style) == ("nano", "kim"):
        with pytest.raises(AssertionError, match=r"not supported by KIM|`units lj` lacks"):
            lammps(atoms, units=units)
        return
    for found, wanted in zip(lammps(atoms, 2, units, "newton off"), lammps(atoms), strict=True):
        assert relative(found, wanted) < 1e-6  # the programs' constants differ


def test_fast_math_and_a_prefix_with_lib64(tmp_path):
    prefix = Path(tool("lmp")).resolve().parents[1]
    libraries = next(prefix.glob("lib*/**/libkim-api.so")).parent
    (tmp_path / "kim").mkdir()
    (tmp_path / "kim" / "include").symlink_to(prefix / "include")
    (tmp_path / "kim" / "lib64").symlink_to(libraries)
    model, atoms = potential(ONE_LAYER, "sum(sigmoid(e), Atom)"), structure("triclinic")
    params = build(tmp_path, model)
    lammps = Lammps(tmp_path, "kim", "built", f"KIM={tmp_path / 'kim'}", "CFLAGS=-Ofast -march=native")
    require_agreement(lammps(atoms), by_ase(model, params, atoms), atoms.get_volume(), 1e-5)


WIDE = """let first = tanh(linear(sum(radial*source(h, Bond), Bond), 301*Scalar))
      let e = linear(tanh(sum(radial[0]*source(first, Bond), Bond)), Scalar)"""


@pytest.mark.parametrize("body", [ONE_LAYER, TABULATED, WIDE], ids=["exact", "table", "wider than a message"])
def test_float32_agrees_with_ase(body, tmp_path):
    model, atoms = potential(body), structure("triclinic").repeat(2)
    wanted = by_ase(model, build(tmp_path, model), atoms)
    for style in STYLES:
        require_agreement(Lammps(tmp_path, style)(atoms, 2), wanted, atoms.get_volume(), 1e-5)


def test_a_trained_potential_agrees_with_ase_in_float32(tmp_path):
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
    saved = str(tmp_path / "potential.safetensors")
    sizes = "-D", 'elements=["H", "C", "O"]', "-D", "width=8", "-D", "cutoff=3.0"
    data = str(EXAMPLES / "potential.emlp"), str(tmp_path / "train.xyz")
    assert main(["train", *data, *sizes, "-o", saved, "--epochs", "2"]) == 0
    assert main(["build", saved, "--target", "lammps", "-o", str(tmp_path / "built")]) == 0

    atoms = structure("triclinic")
    wanted = by_ase(*emlpc.load(saved), atoms)
    assert wanted[0] < -1e4
    for style, ranks in ("plugin", 1), ("plugin", 2), ("kim", 2):
        require_agreement(Lammps(tmp_path, style)(atoms, ranks), wanted, atoms.get_volume(), 1e-4)
