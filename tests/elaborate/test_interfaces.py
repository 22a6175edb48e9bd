"""The statements `set`, `input` and `output`, with `per`, `Point`, `OneOf` and defaults."""

import pytest

from emlpc.diagnostics import Code
from tests.elaborate.programs import errors, graph, model, value

ATOMS = """
set Atom
input species: OneOf(["H", "C"]) per Atom
input position: Point(V) per Atom
input velocity: V per Atom
set Bond = neighbours(position, 2.0)
"""
END = "\noutput last: V per Atom = velocity"


def test_declarations_reach_the_graph():
    found = graph(
        model(ATOMS + "set Link from Atom to Atom output y: OneOf(3) = sum(linear(species, 3*Scalar), Atom)")
    )
    atom, bond, link = found.declared_sets
    assert [atom.name, bond.name, link.name] == ["Atom", "Bond", "Link"]
    types = {
        name: (str(x.rep), x.per, x.point, x.labels) for name, x in {**found.inputs, **found.outputs}.items()
    }
    assert types == {
        "species": ("2*Scalar", atom, False, ("H", "C")),
        "position": ("V", atom, True, None),
        "velocity": ("V", atom, False, None),
        "y": ("3*Scalar", None, False, None),
    }
    assert found.outputs["y"].op.logits == (0, 1, 2)


def test_a_set_may_be_an_argument_or_a_local_name():
    layers = "layer gather(x) { let Pair = pairs(setof(x)) return pool(source(x, Pair), Pair) }"
    layers += " layer pool(x, S) { return mean(x, S) }"
    found = graph(model(ATOMS + "output y: typeof(position) per Atom = gather(velocity)", before=layers))
    assert (found.outputs["y"].per, found.outputs["y"].point) == (found.declared_sets[0], False)


def test_sets_that_are_called_alike_stay_apart():
    text = """
    layer others(x) { let Pair = pairs(setof(x)) return sum(source(x, Pair), Pair) }
    model M over Trivial(1) {
      set A set B input a: Scalar per A input b: Scalar per B
      let net = shared { others }
      output p: Scalar per A = net(a)
      output q: Scalar per B = net(b)
      output r: Scalar per A = count(pairs(A, loops=true))
    }"""
    assert list(graph(text).set_names.values()) == ["A", "B", "Pair", "Pair_2", "pairs_A_loops_true"]


@pytest.mark.parametrize(
    ("defines", "labels"),
    [
        ({}, ("a", "b")),
        ({"Kind": "OneOf(3)"}, (0, 1, 2)),
        ({"names": [6, 1]}, (6, 1)),
        ({"names": ["O"]}, ("O",)),
    ],
)
def test_labels_may_be_parameters(defines, labels):
    text = """model M(names = ["a", "b"], Kind = OneOf(names)) over O(3) {
      input z: Kind  output y: Scalar = linear(z, Scalar)
    }"""
    assert graph(text, **defines).inputs["z"].labels == labels


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("2*V = [1, 0, 0, 0, 0, -1]", [1, 0, 0, 0, 0, -1]),
        ("2*V = [[1, 2, 3], [4, 5, 6]]", [1, 2, 3, 4, 5, 6]),
        ("3*V = 2*eye(3)", [2, 0, 0, 0, 2, 0, 0, 0, 2]),
        ("Scalar = 300", [300]),
        ('OneOf(["a", "b"]) = "b"', [1]),
    ],
)
def test_a_default_is_flat(declared, expected):
    found = graph(model(f"input x: V input d: {declared} output y: V = x"))
    assert list(found.inputs["d"].op.default) == expected


def test_copies_counts_every_summand():
    body = "input x: 2*V + 3*Scalar + V**2 output y: (copies(x) + copies(4*V))*Scalar = linear(x, 10*Scalar)"
    assert errors(model(body)) == []


@pytest.mark.parametrize(
    ("lines", "code", "text"),
    [
        ("input a: V per Atoms", Code.UNKNOWN_NAME, "Atoms"),
        ("input a: V per 3", Code.OPERAND, "3"),
        ("input a: Atom", Code.OPERAND, "Atom"),
        ("input a: Atom*V", Code.OPERAND, "Atom*V"),
        ("input a: 2*Point(V)", Code.OPERAND, "2*Point(V)"),
        ("input a: OneOf(2)*V", Code.OPERAND, "OneOf(2)*V"),
        ("input a: Point(OneOf(2))", Code.OPERAND, "OneOf(2)"),
        ("input a: Point(0*V)", Code.INTERFACE, "Point(0*V)"),
        *(
            (f"input a: OneOf({labels})", Code.LABELS, f"OneOf({labels})")
            for labels in (
                "0",
                "-1",
                "[]",
                "[1, 2, 1]",
                '["1", 2]',
                "[0.5]",
                "[true]",
                '[""]',
                '["a "]',
                "[2**60]",
            )
        ),
        ('input a: OneOf("HCO")', Code.OPERAND, 'OneOf("HCO")'),
        ("input a: V = [1, 0]", Code.INTERFACE, "[1, 0]"),
        ("input a: V = [1, 0, 1j]", Code.OPERAND, "[1, 0, 1j]"),
        ("input a: V = velocity", Code.OPERAND, "velocity"),
        ("input a: OneOf(2) = 1.0", Code.LABELS, "1.0"),
        ("let a = linear(velocity, Point(V))", Code.OPERAND, "Point(V)"),
        ("let a = setof(sum(velocity, Atom))", Code.OPERAND, "setof(sum(velocity, Atom))"),
        ("set S = velocity let a = sum(velocity, S)", Code.OPERAND, "velocity"),
        ("set S from Atom to V let a = source(velocity, S)", Code.OPERAND, "V"),
        ("set Atom", Code.DUPLICATE_NAME, "Atom"),
    ],
)
def test_a_bad_declaration_is_one_error(lines, code, text):
    assert errors(model(ATOMS + lines + ("" if lines == "set Atom" else " let b = a") + END)) == [
        (code, text)
    ]


@pytest.mark.parametrize(
    "lines",
    [
        # What follows the mistake is right, whichever set the faulty value was meant to be per.
        "let h = linear(nope, V) output y: V = sum(h, Atom)",
        "let h = linear(nope, V) output y: V per Atom = sum(h, Bond)",
        "let h = linear(position, V) output y: V = sum(h, Atom)",
        "let h = linear(velocity, V, bias=3) output y: V = sum(h, Atom)",
        "let h = product(velocity, offsets(Bond), V) output y: V per Atom = sum(h, Bond)",
        "output h: Point(V) per Atom = nope output y: V per Atom = h - position",
        "output h: V per Bond = nope output y: V per Atom = sum(h, Bond)",
        "output e: Scalar = nope output y: V per Atom = grad(e, position)",
    ],
)
def test_a_faulty_value_keeps_its_set_or_says_nothing(lines):
    assert len(errors(model(ATOMS + lines))) == 1


def test_checking_goes_on_after_a_fault_whose_set_is_known():
    found = errors(model(ATOMS + "output y: V per Atom = linear(velocity, V, bias=3) |> tanh"))
    assert found == [(Code.OPERAND, "3"), (Code.NOT_POINTWISE, "tanh")]


NEW_NAMES = ["set", "per", "to", "Point", "OneOf", "copies", "setof", "source", "count", "pairs", "softmax"]


@pytest.mark.parametrize("name", NEW_NAMES)
def test_a_users_declaration_of_a_new_name_wins(name):
    assert value(f"{name}(2)", f"let {name}(n) = n + 1") == 3
    as_layer = f"layer {name}(x) {{ return norm(x) }}" + model(f"input x: V output y: Scalar = x |> {name}")
    assert errors(as_layer) == []
    # An alias at the top level is checked before any group is in use.
    group = f"group G extends O(3) {{ rep {name}(n) = n*V }} rep Wide = {name}(2)"
    assert errors(model("input x: Wide output y: 2*V = x", "G", group)) == []
