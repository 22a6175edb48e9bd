"""Format 3 holds all of today's classes, and grows by a row without touching the released formats."""

from dataclasses import dataclass, fields, is_dataclass

import numpy as np
import pytest

import emlpc
from emlpc.checkpoint import format3
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.file import read_checkpoint, unpack
from emlpc.checkpoint.forms import FLAG, NAME, added, optional
from emlpc.ir import blocks
from emlpc.ir.scalers import Composition
from tests.checkpoint.saved import FORMAT_2, RELEASED, edit

# The classes that a function makes, and not their own constructor.
MADE = {**format3.MAKERS, "Checkpoint": Checkpoint, "Graph": blocks.BlockGraph, "Block": blocks.Block}


@pytest.mark.parametrize("name", [name for name, kind in MADE.items() if is_dataclass(kind)])
def test_a_record_stores_every_field_of_its_class(name):
    derived = {"blocks"} if name == "Graph" else set()
    assert format3.FORMAT.records[name].keys() - derived == {x.name for x in fields(MADE[name]) if x.init}


@dataclass(frozen=True)
class Flagged(blocks.Layer):
    flag: bool = True


def test_a_field_that_is_added_takes_its_stated_default_in_older_files(monkeypatch):
    extended = format3.FORMAT.extended({"Layer": {"flag": added(FLAG, default=False)}}, {})
    monkeypatch.setattr(format3, "FORMAT", extended)
    monkeypatch.setitem(format3.MAKERS, "Layer", Flagged)
    assert {layer.flag for layer in read_checkpoint(RELEASED / "trained.safetensors").graph.layers} == {False}
    assert format3.write(Flagged("a", "b", "c"), "Layer")[0]["flag"] is True


@dataclass(frozen=True)
class Novel:
    over: str | None


@pytest.mark.parametrize(("file", "version"), [(RELEASED / "elastic", 1), (FORMAT_2 / "actor", 2)])
def test_an_op_that_is_added_belongs_to_format_3_alone(file, version, monkeypatch, tmp_path):
    extended = format3.FORMAT.extended({"Novel": {"over": optional(NAME)}}, {"BlockOp": ("Novel",)})
    monkeypatch.setattr(format3, "FORMAT", extended)
    monkeypatch.setitem(format3.MAKERS, "Novel", Novel)
    stored, _ = format3.write(Novel("Atom"), "BlockOp")
    assert stored == {"Novel": {"over": "Atom"}}
    assert format3.read(stored, {}, "BlockOp") == Novel("Atom")

    path = tmp_path / "m"
    path.write_bytes(file.with_suffix(".safetensors").read_bytes())
    edit(path, lambda description, _: description["graph"]["blocks"][0].update(op=stored))
    assert unpack(path)[2] == version
    with pytest.raises(emlpc.CompileError, match=r"damaged at 'graph\.blocks\.0\.op'"):
        emlpc.load(path)


def test_a_run_and_offsets_of_format_2_are_upgraded_whole():
    old, arrays, _ = unpack(FORMAT_2 / "halfway.safetensors")
    saved = read_checkpoint(FORMAT_2 / "halfway.safetensors")
    assert saved.run.facts["settings"] == old["run"]["settings"]
    assert list(saved.run.facts["history"]) == old["run"]["history"]
    state = {f"run/{slot}/{name}": x for slot, own in saved.run.state.items() for name, x in own.items()}
    np.testing.assert_equal(state, {name: x for name, x in arrays.items() if name.startswith("run/")})
    offsets, slopes = saved.scalers["energy"].offsets, old["scalers"]["energy"]["slopes"]
    np.testing.assert_array_equal(offsets[Composition("sum", "Atom")], arrays[slopes["Atom.sum"]])
    np.testing.assert_array_equal(
        offsets[Composition("sum", "Atom", ("species",))], arrays[slopes["species.sum"]]
    )
