"""Models: the names of their layers, their parameters, and errors that do not multiply."""

from pathlib import Path

import numpy as np
import pytest

from emlpc.diagnostics import Code, CompileError
from emlpc.elaborate import elaborate, elaborate_all, elaborate_origin
from emlpc.layers.linear import Linear
from emlpc.syntax import read_source
from tests.elaborate.programs import errors, evaluate_group, graph, model, rep, source

ROOT = Path(__file__).parents[2]
FILES = sorted([*ROOT.glob("examples/**/*.emlp"), *ROOT.glob("stdlib_groups/*.emlp")])
PARAMETERS = """
model M(k = 2, G = O(k + 1), H = k*V, M = eye(size(G)), bias = true) over G {
  input x: V
  output y: H = fixed(x, M, V) |> linear(H, bias=bias)
}"""


def names(text):
    return [node.place.name for node in graph(text).nodes if isinstance(node.op, Linear)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_example_and_stdlib_file_elaborates(path):
    text = read_source(path)
    graphs, found = elaborate_all(text)
    assert found == []
    assert len(graphs) == sum(line.startswith("model ") for line in text.lines)


def test_concat_joins_a_list_of_values():
    listed = graph(model("input x: V output y: 3*V = concat([k*x for k in range(3)])"))
    assert [node.op.coefficients for node in listed.outputs["y"].inputs[0].inputs] == [(0,), (1,), (2,)]


def test_names_are_paths_in_the_source():
    body = (
        "input x: V\nlet h = x |> repeat 2 { emlp(V) |> residual { linear(V) } }\noutput y: V = linear(h, V)"
    )
    expected = ["h/emlp0/linear0", "h/linear0", "h/emlp1/linear0", "h/linear1", "y/linear0"]
    assert names(model(body)) == expected
    assert names(model("input z: V let other = emlp(z, V)\n" + body)) == expected


def test_names_stay_unique_beside_layers_that_end_like_counters():
    layers = "".join(f"layer {name}(x) {{ return linear(x, V) }}\n" for name in ("f", "f1", "f1_"))
    found = names(model("input x: V output y: V = x |> repeat 11 { f |> f1 |> f1_ }", before=layers))
    assert len(set(found)) == len(found) == 33


def test_a_function_that_applies_layers_gets_new_weights_at_each_call():
    body = "input x: V\nlet f(v) = linear(v, V)\noutput y: V = f(f(x))"
    assert names(model(body)) == ["y/linear0", "y/linear1"]


def test_a_shared_stack_replays_its_names():
    body = "input x: V\nlet net = shared { emlp(V) |> linear(V) }\noutput y: V = net(x) |> net |> linear(V)"
    assert names(model(body)) == ["net/emlp0/linear0", "net/linear0"] * 2 + ["y/linear0"]


def test_each_call_of_a_layer_has_its_own_shared_stack():
    layer = "layer twice(x) { let net = shared { linear(V) } return net(net(x)) }"
    found = names(model("input x: V output y: V = twice(twice(x))", before=layer))
    assert found == ["y/twice0/net0/linear0"] * 2 + ["y/twice1/net0/linear0"] * 2


def test_a_value_may_take_the_name_of_a_layer_or_a_keyword():
    body = """
    input input: V  input T: Scalar
    let norm = norm(input)
    let class = linear(concat(norm, T, norm(input)), T(0))
    output output: Scalar = class"""
    assert list(graph(model(body)).inputs) == ["input", "T"]


def test_top_level_reps_and_layers_follow_the_group_in_use():
    text = "rep H = 2*V\nlet wide = H + Scalar\nlayer f(x) { return linear(x, wide) }\n" + "".join(
        f"model M{n} over O({n}) {{ input x: H output y: wide = f(x) }}" for n in (2, 5)
    )
    assert [g.outputs["y"].rep.size for g in elaborate_all(source(text))[0]] == [5, 11]
    assert elaborate(source(text), model="M5").group.size == 5


@pytest.mark.parametrize(
    ("defines", "size"),
    [
        ({}, 6),
        ({"k": 3}, 12),
        ({"k": np.int64(3), "bias": np.False_}, 12),
        ({"G": "Lorentz", "H": "k*V**2"}, 32),
        ({"M": 2 * np.eye(3)}, 6),
        ({"G": evaluate_group("S(5)"), "H": rep("S(5)", "V**2")}, 25),
    ],
)
def test_parameters(defines, size):
    first = graph(PARAMETERS, **defines)
    again = elaborate_origin(first.origin)
    assert first.outputs["y"].rep.size == size
    assert again.outputs["y"].rep == first.outputs["y"].rep


@pytest.mark.parametrize(
    ("defines", "expected"),
    [
        ({"kk": 3}, (Code.PARAMETER, "M")),
        ({"k": None}, (Code.PARAMETER, "k")),
        ({"k": float("nan")}, (Code.PARAMETER, "k")),
        ({"k": 10**5000}, (Code.LIMIT, "k")),
        ({"k": "3 3"}, (Code.SYNTAX, "3")),
        ({"k": ""}, (Code.SYNTAX, "")),
        ({"G": "O13"}, (Code.UNKNOWN_NAME, "O13")),
        ({"G": "V"}, (Code.NO_SUCH_REP, "V")),
        ({"H": rep("O(2)", "V")}, (Code.PARAMETER, "H")),
    ],
)
def test_a_bad_parameter_is_one_located_error(defines, expected):
    assert errors(PARAMETERS, defines=defines) == [expected]


def test_a_group_from_python_is_never_replaced_by_its_namesake():
    foreign = evaluate_group("O(3)", source("group O(n) on n {}"))
    origin = graph(PARAMETERS, G=foreign).origin
    with pytest.raises(CompileError, match="no source text"):
        elaborate_origin(origin)
    assert elaborate_origin(origin, {"G": foreign}).group == foreign


def test_independent_errors_are_each_reported_once():
    layer = "layer bad(x) { return relu(x) }"
    body = """
    input x: V
    input lost: Wrong
    let a = bad(x) + bad(concat(x, x)) + lost
    let b = a |> repeat 3 { linear(V) |> sigmoid } |> emlp(V) |> nope(typo)
    output e: Scalar = b
    output f: V = grad(e, x) ^ 2
    output g: V = grad(e, x)
    output h: Scalar = f
    output k: Scalar = g"""
    assert [text for _, text in errors(model(body, before=layer))] == [
        *("relu(x)", "Wrong", "sigmoid", "nope", "typo", "^", "g")
    ]


def test_a_broken_group_hides_only_what_depends_on_it():
    group = "group G on 2 { discrete m = [[1, 1], [1, 1]]  rep Spin on 1 { m = 1 } }"
    body = "input x: Spin + V\noutput y: Scalr = emlp(x, Spin)"
    assert [text for _, text in errors(model(body, "G", group))] == ["[[1, 1], [1, 1]]", "Scalr"]


def test_text_that_is_never_evaluated_is_still_checked():
    text = """
    layer a(x) { return b(x) }
    layer b(x) { return x |> repeat 0 { a } |> linear }
    let c = 1 if true else d
    rep Fine = V*Orientation"""
    assert errors(text) == [(Code.CYCLE, "a"), (Code.ARGUMENTS, "linear"), (Code.UNKNOWN_NAME, "d")]


def test_a_cycle_through_a_groups_rep_is_found():
    assert errors("rep Top = Own\ngroup G on 1 { rep Own = 2*Top }") == [(Code.CYCLE, "Own")]


def test_a_model_with_an_error_gives_no_graph_but_its_neighbour_does():
    text = "let n = 1 / 0\n" + "".join(
        f"model {name} over O(3) {{ input x: V output y: V = x |> linear({copies}*V) |> linear(V) }}"
        for name, copies in (("Bad", "n"), ("Good", 2))
    )
    graphs, found = elaborate_all(source(text))
    assert ([g.name for g in graphs], len(found)) == (["Good"], 1)
