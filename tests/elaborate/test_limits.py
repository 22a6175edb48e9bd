import sys

import pytest

from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import elaborate_all
from tests.elaborate.programs import errors, model, source


def chain(first, step, count):
    return "\n".join([first, *(step.format(new=k, old=k - 1) for k in range(1, count))]) + "\n"


def stack(stages, rep="V", group="O(3)"):
    return model(f"input x: {rep} output y: Scalar = x |> {stages} |> linear(Scalar)", group)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        (Limit.SOURCE_BYTES, " " * (4 * 2**20 + 1)),
        (Limit.DEPTH, "let a = " + "(" * 101 + "1" + ")" * 101),
        (Limit.DEPTH, "let a = " + "[" * 10**6),
        (Limit.DEPTH, "let a = " + "-" * 10**6 + "1"),
        (Limit.DEPTH, "let a = " + "2**" * 10**5 + "1"),
        (Limit.DEPTH, "let a = eye(2)" + ".T" * 10**5),
        (Limit.DEPTH, "let a = [0 " + "for i in [0] " * 101 + "]"),
        (Limit.DEPTH, chain("let f0(x) = x", "let f{new}(x) = f{old}(x)", 101) + "let a = f100(1)"),
        (Limit.STEPS, "let a = [i for i in range(10**100)]"),
        (Limit.STEPS, "let a = [0 for i in range(5000) for j in range(5000)]"),
        (Limit.STEPS, "let a = [eye(64) for i in range(10**6)]"),
        (Limit.STEPS, chain("let f0(x) = x", "let f{new}(x) = f{old}(x) + f{old}(x)", 60) + "let a = f59(1)"),
        (Limit.STEPS, chain("let a0 = [0]", "let a{new} = concat(a{old}, a{old})", 60)),
        (Limit.STEPS, "let a = ones(10000)"),
        (Limit.INTEGER_BITS, "let a = " + "9" * 10**6),
        (Limit.INTEGER_BITS, "let a = 9**9**9"),
        (Limit.INTEGER_BITS, chain("let a0 = 3", "let a{new} = a{old}*a{old}", 60)),
        (Limit.INTEGER_BITS, stack("relu", "2**4000*Scalar*(2**4000*Scalar)")),
        (Limit.LAYERS, stack("repeat 10**9 { linear(V) }")),
        (Limit.LAYERS, stack("repeat 200 { repeat 200 { linear(V) } }")),
        (Limit.SUMMANDS, stack("linear(V)", "(V + Scalar)**40")),
        (Limit.RANK, stack("linear(V)", "V**65")),
        (Limit.RANK, stack("linear(V)", "T(40, 40)")),
        (Limit.ELEMENTS, stack("relu", "Regular", "S(12)")),
        (Limit.TUPLES, stack("relu", "V", "S(10**9)")),
        (Limit.DENSE_BYTES, "let a = ones(20000)"),
        (Limit.DENSE_BYTES, "let a = kron(ones(200), ones(200))"),
    ],
    ids=lambda value: value.name if isinstance(value, Limit) else "",
)
def test_a_refusal_names_its_flag(limit, text):
    (error,) = elaborate_all(source(text))[1]
    assert limit.flag in error.hint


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
