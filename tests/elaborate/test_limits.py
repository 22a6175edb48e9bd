import sys

import numpy as np
import pytest

from emlpc.cli.main import main
from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import elaborate_all
from tests.elaborate.excesses import EXCESSES, chain, stack
from tests.elaborate.programs import errors, source


@pytest.mark.parametrize("excess", EXCESSES, ids=lambda excess: excess.name)
def test_a_refusal_names_its_flag(excess, tmp_path, capsys):
    assert main(["build", str(excess.write(tmp_path)), "-o", str(tmp_path / "out")]) == 1
    printed = capsys.readouterr().err
    assert printed.count("error[") == 1
    assert excess.limit.flag in printed


# What passes a limit only once it has data: a model, and how many elements its one sample has.
PAIRS = """model M over O(1) {
  set Dot
  input x: V per Dot
  set Pair = pairs(Dot)
  output y: V = linear(sum(sum(source(x, Pair), Pair), Dot), V)
}"""
DATA_EXCESSES = {Limit.EDGES: (PAIRS, 10_001)}


@pytest.mark.parametrize("limit", DATA_EXCESSES)
def test_a_refusal_of_data_names_its_flag(limit, tmp_path, capsys):
    text, count = DATA_EXCESSES[limit]
    (tmp_path / "m.emlp").write_text(text)
    np.savez(tmp_path / "d.npz", x=np.ones((1, count, 1)), y=np.ones((1, 1)))
    files = [str(tmp_path / "m.emlp"), str(tmp_path / "d.npz"), "-o", str(tmp_path / "out")]
    assert main(["train", *files]) == 1
    printed = capsys.readouterr().err
    assert printed.count("error[") == 1
    assert limit.flag in printed


def test_every_limit_is_tried():
    assert {excess.limit for excess in EXCESSES} | set(DATA_EXCESSES) == set(Limit)


def test_what_is_at_the_limit_passes():
    frames = sys.getrecursionlimit()
    layers = chain("layer f0(x) { return x }", "layer f{new}(x) {{ return x |> residual {{ f{old} }} }}", 100)
    assert errors(layers + stack("f99") + "\nlet a = " + "(1 + " * 100 + "1" + ")" * 100) == []
    assert errors("let a = 2**4095" + stack("repeat 9999 { linear(V) }", "V**64")) == []
    assert errors(chain("let a0 = 0", "let a{new} = a{old} + 1", 1000) + stack("linear(a999*V)")) == []
    assert sys.getrecursionlimit() == frames


def test_a_raised_limit_holds():
    with limits({Limit.DEPTH: 300, Limit.INTEGER_BITS: 20000}):
        assert errors("let a = " + "(" * 300 + "9" * 5000 + ")" * 300) == []


def test_a_lowered_limit_does_not_break_the_stdlib():
    with limits({Limit.SOURCE_BYTES: 100}):
        assert errors("let a = Icosahedral") == []


def test_calls_within_nesting_do_not_overflow_the_stack():
    text = chain("let f0(x) = x", "let f{new}(x) = " + "(" * 90 + "f{old}(x)" + " + 1)" * 90, 40)
    (error,) = elaborate_all(source(text + "let a = f39(1)"))[1]
    assert "too deep" in error.message
