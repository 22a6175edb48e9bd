"""Structures as programs write them give the same columns, or a message that names the cause."""

import bz2
import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

import emlpc.data.reading
from emlpc.data.formats.chunks import Field
from emlpc.data.request import Reading
from tests.datasets.reading import POTENTIAL, columns_of, refusal, saved
from tests.training.samples import compiled
from tests.training.with_sets import PAIR

ase = pytest.importorskip("ase")

XYZ = """\
2
Lattice="4 0 0 1 5 0 0 0 -6" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 stress="1 6 5 6 2 4 5 4 3"
H 0 0 0 1 2 3
Ar 0 0 1.25 4 5 6
1
Properties=species:S:1:pos:R:3 energy=-0.5 pbc="F F F" Lattice="9 0 0 0 9 0 0 0 9"
Ar 1 2 3
"""
STRESS = 'stress="1 6 5 6 2 4 5 4 3"'
LATTICE = 'Lattice="4 0 0 0 4 0 0 0 4"'
DUMP = """\
ITEM: TIMESTEP
0
ITEM: NUMBER OF ATOMS
3
ITEM: BOX BOUNDS pp pp pp
0 4
0 4
0 4
ITEM: ATOMS id type x y z fx fy fz
1 1 0 0 0 1 0 0
2 1 2 2 2 0 1 0
3 2 2 1 0 0 0 1
"""
DATA = """\
title

3 atoms
2 atom types
0 4 xlo xhi
0 4 ylo yhi
0 4 zlo zhi

Masses

1 183.84
2 1.008

Atoms # atomic

1 1 0 0 0
2 1 2 2 2
3 2 2 1 0
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content, fields=POTENTIAL, **options):
    return columns_of(saved(name, content), fields, **options)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.xyz", XYZ, {}),
        ("mysql@1.extxyz.gz", gzip.compress(XYZ.encode()), {}),
        ("a.XYZ.bz2", bz2.compress(XYZ.encode()), {}),
        ("a.xyz", "\ufeff" + XYZ.replace("\n", "\r\n"), {}),
        ("a.xyz", "\n" + XYZ.replace("6\n1\n", "6\n\n \n1\n") + "\n\n", {}),
        ("a.xyz", XYZ.replace("Lattice", "lattice").replace("Properties", "PROPERTIES"), {}),
        ("a.xyz", XYZ.replace("energy", "ENERGY").replace("pos", "Pos").replace("pbc", "PBC"), {}),
        ("a.xyz", XYZ.replace("forces", "Force"), {}),
        ("a.xyz", XYZ.replace(STRESS, 'stress="1 2 3 4 5 6"'), {}),
        ("a.xyz", XYZ.replace(STRESS, 'virial="-120 -720 -600 -720 -240 -480 -600 -480 -360"'), {}),
        ("a.xyz", XYZ.replace(STRESS, 'W="-120 -720 -600 -720 -240 -480 -600 -480 -360"'), {"virial": ["w"]}),
        ("a.xyz", XYZ.replace(STRESS, 'virial="1 0 0 0 1 0 0 0 1" ' + STRESS), {}),
        ("a.xyz", XYZ.replace("energy", "energy=7 REF_energy"), {"energy": ["REF_energy"]}),
        ("a.xyz", XYZ.replace("forces:R:3", "fx:R:1:fy:R:1:fz:R:1"), {"forces": ["fx", "fy", "fz"]}),
        ("a.xyz", XYZ.replace("H 0", "1 0").replace("Ar", "18"), {}),
        ("a.xyz", XYZ.replace("Ar", "AR").replace("=", " = ").replace("\n", "\r"), {}),
        ("a.xyz", XYZ.replace("species:S", "Z:I").replace("H 0", "1 0").replace("Ar", "18"), {}),
    ],
    ids=range(17),
)
def test_xyz_as_programs_write_it(name, content, columns):
    found = read(name, content, columns=columns)
    np.testing.assert_allclose(found.pop("stress"), [[1, 6, 5, 6, 2, 4, 5, 4, 3]], rtol=1e-14)
    assert found == {
        "species": [[1], [18], [18]],
        "position": [[0, 0, 0], [0, 0, 1.25], [1, 2, 3]],
        "cell": [[4, 0, 0, 1, 5, 0, 0, 0, -6], [0] * 9],
        "energy": [[-1.5], [-0.5]],
        "forces": [[1, 2, 3], [4, 5, 6]],
        "Atom_count": [2, 1],
    }


@pytest.mark.parametrize(
    ("before", "after", "lengths"),
    [
        *(
            (note, "", [4, 4, 4])
            for note in ["name=A'-phase", "it's", 'size=5"', 'name="open', "name=", "a=[1", "dir=C:\\"]
        ),
        ("name=A'", "note=B'", [4, 4, 4]),
        *(
            ("", f"pbc={pbc}", [4, 4, 0])
            for pbc in ['"t t f"', '"p p f"', '"1 1 0"', "[True, True, False]", "TTF"]
        ),
        ("", "PBC=F", [0, 0, 0]),
    ],
)
def test_no_header_loses_its_cell(before, after, lengths):
    found = read("a.xyz", f"1\n{before} {LATTICE} energy=2 {after}\nH 0 0 0\n")
    assert found["cell"][0][::4] == lengths and found["energy"] == [[2]]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (LATTICE.replace("Lattice", "cell"), "`cell` seems to give a cell"),
        (LATTICE.replace("=", " "), "`Lattice` seems to give a cell"),
        ("# CELL(abcABC): 4.0 4.0 4.0 90 90 90 Step: 0", "`CELL` seems to give a cell"),
        (LATTICE.replace('"', ""), "not 9 numbers in quotes"),
        (LATTICE + " pbc=T T F", "need quotes"),
        (LATTICE + ' pbc="T T"', "`pbc` is `T T`"),
        (LATTICE + ' pbc="x y z"', "`pbc` is `x y z`"),
        (LATTICE + ' pbc="T T T" pbc="T T F"', "`pbc` is"),
    ],
)
def test_a_header_that_leaves_the_cell_in_doubt_is_refused(header, message):
    assert message in refusal(read, "a.xyz", f"1\n{header}\nH 0 0 0\n")


@pytest.mark.parametrize(
    "comment",
    ["", "energy -3.2", "step=3 energy -3.2 under stress", "energy -3 Properties=species:S:1:pos:R:3"],
)
def test_words_in_a_plain_comment_are_no_values(comment):
    assert list(read("a.xyz", f"1\n{comment}\nH 0 0 0\n")) == ["species", "position", "cell", "Atom_count"]


def test_labels_stay_text_and_one_name_may_serve_twice():
    fields = {
        "kind": Field(1, text=True),
        "code": Field(1, text=True),
        "total": Field(1),
        "charge": Field(1, "Atom"),
    }
    text = "2\nProperties=species:S:1:pos:R:3:charge:R:1 kind=F code=007 charge=2\n" + "H 0 0 0 1\n" * 2
    found = read("a.xyz", text, fields, columns={"total": ["charge"]})
    assert found == {
        "kind": [["F"]],
        "code": [["007"]],
        "total": [[2]],
        "charge": [[1], [1]],
        "Atom_count": [2],
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ar 0 0", "Qq 0 0", "atom 1 (line 4), `Qq` is no chemical element"),
        ("1.25 4 5 6", "1.25 4 5", "atom 1 (line 4), `Ar 0 0 1.25 4 5`, does not fit"),
        ("1.25", "1,25", "atom 1 (line 4)"),
        ("0 0 -6", "0 0", "cannot read the keys on line 2"),
        ("energy=-1.5", "Energy=-1.5 ENERGY=3", "two different values for `energy`"),
        (STRESS, 'virial="1 2 3 4 5 6"', "programs differ in their order"),
        (
            "2\nL",
            "1\nL",
            "(counting from 0; line 4): it starts with `Ar 0 0 1.25 4 5 6`, not with its number",
        ),
        ("6\n1\n", "6\n999999999999\n", "but the file ends after 1"),
        ("pos:R:3:", "where:R:3:", "no column `pos`"),
        (XYZ, "\n", "there are no samples"),
    ],
)
def test_bad_xyz_is_named_by_its_place(old, new, message):
    found = refusal(read, "a.xyz", XYZ.replace(old, new))
    assert "`a.xyz`" in found and message in found


def test_a_stress_whose_sign_contradicts_the_virial_gives_way_to_it(caplog):
    text = XYZ.replace(STRESS, STRESS + ' virial="120 720 600 720 240 480 600 480 360"')
    assert read("a.xyz", text, columns={"virial": ["virial"]})["stress"][0][0] == pytest.approx(-1)
    assert read("a.xyz", text, columns={"stress": ["stress"]})["stress"][0][0] == 1
    assert read("a.xyz", text, scaled=["stress"])["stress"][0][0] == 1
    assert read("a.xyz", text)["stress"][0][0] == pytest.approx(-1)
    emlpc.data.reading.read("a.xyz", compiled(PAIR), Reading({"virial": ["virial"]}))
    assert "+virial/volume" not in caplog.text
    emlpc.data.reading.read(["a.xyz"] * 2, compiled(PAIR))
    assert caplog.text.count("+virial/volume") == 1


@pytest.mark.parametrize("key", ['stress="2 0 0 0 0 0"', 'virial="-128 0 0 0 0 0 0 0 0"'])
def test_a_slab_has_the_stress_of_its_whole_box(key):
    assert read("a.xyz", f'1\n{LATTICE} {key} pbc="T T F"\nH 0 0 0\n')["stress"][0][0] == pytest.approx(2)
    assert "stress" not in read("a.xyz", f"1\n{key}\nH 0 0 0\n")


def test_files_that_cannot_be_read(monkeypatch):
    assert "not UTF-8" in refusal(read, "a.xyz", XYZ.encode("utf-16"))
    assert "cannot read `a.xyz.gz`" in refusal(read, "a.xyz.gz", gzip.compress(XYZ.encode())[:-20])
    assert "not known" in refusal(read, "a.docx", "text")
    assert "ASE cannot read it" in refusal(read, "a.traj", "text")
    assert "cannot read `absent.xyz`" in refusal(columns_of, "absent.xyz", POTENTIAL)
    assert "no sample has `REF`" in refusal(read, "a.xyz", XYZ, columns={"energy": ["REF"]})
    Path("system/set.000").mkdir(parents=True)
    saved("system/type.raw", "0\n")
    assert "DeePMD" in refusal(columns_of, "system", POTENTIAL)
    monkeypatch.setitem(sys.modules, "ase.io", None)
    assert '".[ase]"' in refusal(read, "a.traj", "text")


def test_a_shared_calculator_is_not_taken_for_each_structures_own():
    from ase.calculators.lj import LennardJones

    shared = LennardJones()
    dimers = [ase.Atoms("H2", [[0, 0, 0], [0, 0, d]], calculator=shared) for d in (1, 2)]
    energies = [atoms.get_potential_energy() for atoms in dimers]
    assert columns_of(dimers[1:], POTENTIAL)["energy"] == [energies[1:]]
    assert "differs in its positions" in refusal(columns_of, dimers, POTENTIAL)


@pytest.mark.parametrize("name", ["a.db", "a.json"])
def test_a_database_gives_its_keys_and_its_data(name):
    from ase.db import connect

    connect(name).write(ase.Atoms("H2", [[0, 0, 0], [0, 0, 1]]), total=-3.5, data={"pull": np.eye(2, 3)})
    found = columns_of(name, POTENTIAL, columns={"energy": ["total"], "forces": ["pull"]})
    assert found["energy"] == [[-3.5]] and found["forces"] == np.eye(2, 3).tolist()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.lammpstrj", DUMP),
        ("a.dump", DUMP.replace("fx", "mass")),
        ("a.data", DATA),
        ("a.xyz", "3\nAtoms. Timestep: 0\n1 0 0 0\n1 2 2 2\n2 2 1 0\n"),
        ("a.xyz", "3\nProperties=type:I:1:pos:R:3\n1 0 0 0\n1 2 2 2\n2 2 1 0\n"),
    ],
    ids=range(5),
)
def test_numeric_types_need_their_elements(name, content):
    found = read(name, content, types=["W", "H"])
    assert found["species"] == [[74], [74], [1]] and "energy" not in found
    assert "--types W,H" in refusal(read, name, content)
    assert "type 2" in refusal(read, name, content, types=["W"])
    assert "`Qq`" in refusal(read, name, content, types=["W", "Qq"])


def test_a_lammps_file_may_name_its_elements():
    dump = (
        DUMP.replace("type", "element")
        .replace("\n1 1", "\n1 W")
        .replace("\n2 1", "\n2 W")
        .replace("\n3 2", "\n3 H")
    )
    data = DATA.replace("183.84", "183.84 # W").replace("1.008", "1.008 # H")
    assert read("a.lammpstrj", dump)["species"] == read("a.lmp", data)["species"] == [[74], [74], [1]]
    assert read("a.lammpstrj", DUMP, types=["W", "H"])["forces"] == np.eye(3).tolist()
