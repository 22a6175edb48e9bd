"""Lists of values: `return a, b`, `let a, b = ...`, and the stacks that carry them."""

import numpy as np
import pytest

import emlpc
from emlpc.diagnostics import Code
from tests.elaborate.programs import errors, graph, model

LAYERS = """
layer step(state) {
  let a, b = state
  return b, a + b
}
layer mix(state) {
  let a, b = state
  return linear(b, typeof(a)), linear(a, typeof(b))
}
"""


def program(lines, value="concat(a, b)"):
    return model(f"input x: V input s: Scalar\n{lines}\noutput y: typeof({value}) = {value}", before=LAYERS)


def run(lines, tmp_path):
    """`a` and `b` as multiples of x."""
    path = tmp_path / "lists.emlp"
    path.write_text(model(f"input x: Scalar\n{lines}\noutput y: 2*Scalar = concat(a, b)", before=LAYERS))
    compiled = emlpc.compile(path)
    return np.asarray(compiled.apply({}, np.ones((1, 1), np.float32)))[0].tolist()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("let a, b = x, 2*x", [1, 2]),
        ("let a, b = [x, x] |> repeat 5 { step }", [8, 13]),  # Fibonacci
        ("let a, b = [x, 2*x] |> residual { step }", [1 + 2, 2 + 3]),
        ("let net = shared { step |> step } let a, b = net(net([x, x]))", [5, 8]),
        ("let _, a, _, k = 0, x, x, 3 let b = k*step([x, x])[1]", [1, 6]),
    ],
)
def test_a_list_is_carried_item_by_item(lines, expected, tmp_path):
    assert run(lines, tmp_path) == expected


def linear_names(text):
    return [node.place.name for node in graph(text).nodes if "linear" in node.place.name]


def test_weights_are_named_after_the_first_name():
    assert linear_names(program("let _, b = mix([x, s])", "b")) == ["b/mix0/linear1"]
    names = linear_names(program("let a, b = [x, s] |> repeat 2 { mix }"))
    assert sorted(names) == [f"a/mix{k}/linear{j}" for k in (0, 1) for j in (0, 1)]


def test_a_shared_stack_has_one_set_of_weights_for_a_list():
    names = linear_names(program("let net = shared { mix } let a, b = [x, s] |> net |> net"))
    assert sorted(names) == 2 * ["net/mix0/linear0"] + 2 * ["net/mix0/linear1"]


@pytest.mark.parametrize(
    ("lines", "code", "text"),
    [
        ("let a, b = x", Code.UNPACK, "x"),
        ("let a, b = x, s, x", Code.UNPACK, "x, s, x"),
        ("let a, b = mix([x, nope])", Code.UNKNOWN_NAME, "nope"),
        ("let a, a = x, s let b = s", Code.DUPLICATE_NAME, "a"),
        ("let c = b let a, b = x, s", Code.UNKNOWN_NAME, "b"),
        ("let a, b = x |> repeat 3 { mix }", Code.UNPACK, "state"),
        ("let a, b = [x, s] |> residual { concat }", Code.UNPACK, "residual { concat }"),
        (
            "let net = shared { mix } let c = net([x, s]) let a, b = net([s, x])",
            Code.REP_MISMATCH,
            "net([s, x])",
        ),
        ("let a = [x, s] |> linear(V) let b = s", Code.OPERAND, "[x, s]"),
    ],
)
def test_one_mistake_with_a_list_is_one_error(lines, code, text):
    assert errors(program(lines)) == [(code, text)]


@pytest.mark.parametrize("result", ["[]", "x, 3", "x, [x, x]"])
def test_a_layer_returns_only_values(result):
    text = f"layer f(x) {{ return {result} }}" + model("input x: V output y: V = f(x)[0]")
    assert errors(text) == [(Code.OPERAND, result)]
