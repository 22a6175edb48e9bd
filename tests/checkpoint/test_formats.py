"""Format 2 holds all of today's classes, and grows by a row without touching format 1."""

from dataclasses import dataclass, fields, is_dataclass
from typing import get_args

import pytest

import emlpc
from emlpc.checkpoint import format2
from emlpc.checkpoint.contents import Checkpoint, Report
from emlpc.checkpoint.file import read_checkpoint, unpack
from emlpc.checkpoint.forms import FLAG, NAME, added, optional
from emlpc.ir import blocks
from tests.checkpoint.saved import RELEASED, edit

# The classes that a function makes, and not their own constructor.
MADE = {"Checkpoint": Checkpoint, "Graph": blocks.BlockGraph, "Block": blocks.Block}


@pytest.mark.parametrize(
    "name", [k for k, row in format2.ROWS.items() if is_dataclass(row.make) or k in MADE]
)
def test_a_row_stores_every_field_of_its_class(name):
    kind = MADE.get(name, format2.ROWS[name].make)
    derived = {"blocks"} if name == "Graph" else set()
    assert format2.fields_of(name).keys() - derived == {field.name for field in fields(kind) if field.init}


def test_every_op_and_factor_has_a_row():
    members = {member for union in format2.UNIONS.values() for member in get_args(union)}
    assert members <= {row.make for row in format2.ROWS.values()}


@dataclass(frozen=True)
class Flagged(Report):
    flag: bool = True


def test_a_field_that_is_added_takes_its_stated_default_in_older_files(monkeypatch):
    monkeypatch.setitem(format2.ROWS, "Report", format2.row(Flagged, flag=added(FLAG, default=False)))
    saved = read_checkpoint(RELEASED / "trained.safetensors")
    assert [report.flag for report in saved.run.history] == [False] * 4
    assert format2.write(Flagged(0, 1, 0.5, None), "Report")[0]["flag"] is True


@dataclass(frozen=True)
class Novel:
    over: str | None


def test_an_op_that_is_added_belongs_to_format_2_alone(monkeypatch, tmp_path):
    monkeypatch.setitem(format2.ROWS, "Novel", format2.row(Novel, over=optional(NAME)))
    monkeypatch.setitem(format2.UNIONS, "BlockOp", blocks.BlockOp | Novel)
    stored, _ = format2.write(Novel("Atom"), "BlockOp")
    assert stored == {"Novel": {"over": "Atom"}}
    store = format2.new_store()
    assert store.parts["BlockOp"].read(stored, store) == Novel("Atom")

    path = tmp_path / "m"
    path.write_bytes((RELEASED / "elastic.safetensors").read_bytes())
    edit(path, lambda description, _: description["graph"]["blocks"][0].update(op=stored))
    assert unpack(path)[2] == 1
    with pytest.raises(emlpc.CompileError, match=r"damaged at 'graph\.blocks\.0\.op'"):
        emlpc.load(path)
