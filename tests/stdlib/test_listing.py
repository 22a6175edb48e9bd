"""`emlpc groups` and the manual both cover the whole standard library."""

import json
from argparse import Namespace
from pathlib import Path

import pytest

from emlpc.cli import groups
from tests.elaborate.programs import evaluate_group

MANUAL = Path(__file__).parents[2] / "docs" / "stdlib.md"
PUBLIC = """Trivial Z S A C D SO O SOplus Lorentz Sp SL GL Scaling U SU SL2C SE E G2 Cube RubiksCube
Icosahedral PointGroup p4 p4m VoigtStress VoigtStrain emlp mlp nequip mace egnn
recursive_product zbl atomic_energies"""


@pytest.fixture
def entries(capsys):
    assert groups.run(Namespace(json=True)) == 0
    return json.loads(capsys.readouterr().out)


def test_exactly_the_public_names_are_listed_and_described(entries):
    assert {entry["name"] for entry in entries} == set(PUBLIC.split())
    assert all(entry["description"].endswith(".") for entry in entries)


def test_the_listed_generators_are_the_groups_own(entries):
    for entry in entries:
        if entry["kind"] == "group":
            arguments = ", ".join('"mmm"' if name == "symbol" else "3" for name in entry["parameters"])
            group = evaluate_group(f"{entry['name']}({arguments})" if arguments else entry["name"])
            stems = dict.fromkeys(generator.name.partition("[")[0] for generator in group.generators)
            assert list(stems) == entry["generators"]


def test_the_manual_names_everything(entries):
    manual = MANUAL.read_text(encoding="utf-8")
    for entry in entries:
        assert f"`{entry['name']}{'(' if entry['parameters'] else '`'}" in manual
        assert all(f"`{name}`" in manual for name in entry["generators"] + entry["reps"])


def test_the_text_shows_signatures_generators_and_reps(capsys):
    assert groups.run(Namespace(json=False)) == 0
    text = capsys.readouterr().out
    assert "group O(p, q)" in text and "generators: swap, cycle" in text and "reps: Orientation" in text
