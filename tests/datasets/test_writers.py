"""What is written is read back as it is, and nothing of the data's own is lost."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from emlpc.data.formats import format_of
from emlpc.data.formats.chunks import Field, Request
from emlpc.data.formats.results import Results
from emlpc.ir.sets import Plain
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port
from tests.datasets.reading import POTENTIAL, columns_of, refusal, saved

ONE, TWO = np.array([[-1.0]]), np.array([[-2.0, 3.0]])
INPUTS = {"position": Port("V", 3, "Atom"), "cell": Port("3*V", 9), "Q": Port("Scalar", 1)}
DIMER = '2\nLattice="4 0 0 0 4 0 0 0 4" pbc="T T F" {}\nH 0 0 0\nH 1e-10 0 0\n'


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, results, data="d.csv"):
    request = Request(POTENTIAL, ["Atom"], "Atom")
    results = replace(results, structures=lambda: format_of(Path(data)).structures(Path(data), request))
    format_of(Path(name)).write(Path(name), results)
    return name


def of_rows(arrays, columns, time_step=None):
    outputs = Samples(1, arrays, dict.fromkeys(arrays), {})
    return Results(Interface({}, {}, {}), outputs, outputs, columns, time_step=time_step)


def of_dimer(labels=None, **arrays):
    per = {name: "Atom" if len(values) == 2 else None for name, values in arrays.items()}
    ports = {name: Port("", x.shape[1], per[name], labels) for name, x in arrays.items()}
    outputs = Samples(1, arrays, per, {"Atom": np.array([0, 2])})
    return Results(Interface(INPUTS, ports, {"Atom": Plain("Atom")}), outputs, outputs, {})


@pytest.mark.parametrize(
    ("arrays", "columns", "time_step", "name"),
    [
        ({"y": TWO, "y_0": ONE}, {}, None, "y_0"),
        ({"y": TWO}, {"y": ["a", "a"]}, None, "a"),
        ({"time": ONE[None]}, {}, 0.1, "time"),
    ],
)
def test_two_columns_of_one_name_are_refused(arrays, columns, time_step, name):
    assert f"two columns would be named `{name}`" in refusal(
        write, "y.csv", of_rows(arrays, columns, time_step)
    )


def test_a_name_is_no_formula_and_is_read_back():
    columns = {"y": ["=1+1", "@SUM(A1)"], "z": ["\x1b[2J"]}
    header, row = csv.reader(
        Path(write("y.csv", of_rows({"y": TWO, "z": ONE}, columns))).read_text().splitlines()
    )
    assert header == ["'=1+1", "'@SUM(A1)", "\\x1b[2J"] and row == ["-2.0", "3.0", "-1.0"]
    assert columns_of("y.csv", {"y": Field(2)}, columns=columns)["y"] == TWO.tolist()


@pytest.mark.parametrize("name", ["y.tsv.gz", "y.npz", "y.xyz", "y.xyz.xz", "y.traj", "y.json"])
def test_numbers_keep_all_their_digits(name):
    pytest.importorskip("ase")
    forces = np.array([[2e-9 / 3, 0, 1e300], [-np.pi, 5e-324, 1]])
    write(name, of_dimer(forces=forces, energy=ONE / 3e20), saved("d.xyz", DIMER.format("")))
    fields = {"forces": Field(3, "Atom"), "energy": Field(1), "position": Field(3, "Atom")}
    found = columns_of(name, fields, sample="sample" if "tsv" in name else None)
    assert found["forces"] == forces.tolist() and found["energy"] == [[-1 / 3e20]]
    assert found.get("position", [[1e-10]])[-1][0] == 1e-10


@pytest.mark.parametrize(
    "label", ["F", "007", "a\\", "1e3", "T T", "it's", 'a "b"', "x=1", "_JSON 1", " ", "é", 7]
)
def test_a_label_reads_back_from_xyz(label):
    ase_io = pytest.importorskip("ase.io")
    write("y.xyz", of_dimer((label, "z"), kind=-TWO), saved("d.xyz", DIMER.format("")))
    assert ase_io.read("y.xyz").info["kind"] == str(label)
    assert columns_of("y.xyz", {"kind": Field(1, text=True)})["kind"] == [[str(label)]]


def test_the_datas_other_keys_stay():
    ase_io = pytest.importorskip("ase.io")
    data = saved("d.xyz", DIMER.format("code=007 name=A'-phase Q=2 Energy=5 free_energy=5 charge=1"))
    write("y.xyz", of_dimer(energy=ONE, q=ONE, charges=np.ones((2, 1))), data)
    found = columns_of(
        "y.xyz", {key: Field(1, text=True) for key in ("code", "name", "Q", "Energy", "free_energy")}
    )
    assert found == {"code": [["007"]], "name": [["A'-phase"]], "Q": [["2"]], "Energy": [["-1.0"]]}
    atoms = ase_io.read("y.xyz")
    assert atoms.info == {"code": 7, "name": "A'-phase", "Q": 2, "q": -1, "charge": 1}
    assert atoms.pbc.tolist() == [True, True, False] and atoms.get_potential_energy() == -1


@pytest.mark.parametrize(("source", "name"), [("d.traj", "y.xyz"), ("d.xyz", "y.xyz"), ("d.xyz", "y.traj")])
def test_fixed_atoms_and_other_results_stay(source, name):
    ase_io = pytest.importorskip("ase.io")
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.constraints import FixAtoms

    atoms = ase_io.read(saved("d.xyz", DIMER.format("")))
    atoms.set_constraint(FixAtoms([1]))
    atoms.calc = SinglePointCalculator(atoms, forces=np.ones((2, 3)), stress=np.arange(6.0), charges=[1, -1])
    ase_io.write(source, atoms)
    back = ase_io.read(write(name, of_dimer(energy=ONE), source))
    assert back.get_forces().tolist() == [[1, 1, 1], [0, 0, 0]] and back.get_potential_energy() == -1
    assert back.get_stress().tolist() == list(range(6)) and back.get_charges().tolist() == [1, -1]


def test_a_stress_is_written_only_with_a_volume():
    ase_io = pytest.importorskip("ase.io")
    matrix = np.array([[1.0, 6, 5, 6, 2, 4, 5, 4, 3]])
    results = of_dimer(stress=matrix, stresses=matrix.repeat(2, 0))
    write("y.xyz", results, saved("d.xyz", DIMER.format("")))
    assert ase_io.read("y.xyz").get_stress().tolist() == [1, 2, 3, 4, 5, 6]
    assert columns_of("y.xyz", {"stresses": Field(9, "Atom")})["stresses"] == matrix.tolist() * 2
    write("y.xyz", results, saved("d.xyz", '2\nstress="1 1 1 0 0 0"\nH 0 0 0\nH 1 0 0\n'))
    assert "stress" not in Path("y.xyz").read_text()


def test_a_row_for_each_edge_names_its_ends():
    emlpc.compile_source("""model Gaps over O(1) {
      set Dot
      input x: V per Dot
      set Pair = pairs(Dot)
      output gap: V per Pair = source(x, Pair) - target(x, Pair)
    }""").save("m.safetensors", {})
    assert (
        main(
            ["predict", "m.safetensors", saved("d.csv", "id,x\na,0\na,5\n"), "--sample", "id", "-o", "y.csv"]
        )
        == 0
    )
    header, *rows = Path("y.csv").read_text().splitlines()
    assert header == "id,source,target,gap" and sorted(rows) == ["a,0,1,-5.0", "a,1,0,5.0"]
