"""Some mistakes have a fix that merely silences the checker. Their hints lead to the model that is meant."""

import re

import numpy as np
import pytest

import emlpc
from emlpc.verify import perturbed
from tests.compiler.harness import program, quickly


def spellings(source):
    """The code in the hint of a program's one error."""
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.compile_source(source)
    [error] = raised.value.diagnostics
    return re.findall(r"`([^`]+)`", error.hint)


def outputs(source):
    model, rng = emlpc.compile_source(source), np.random.default_rng(0)
    x = rng.normal(size=(1, model.input_rep.size))
    return np.asarray(quickly(model.apply)(perturbed(model, rng, float), x))[0]


@pytest.mark.parametrize(
    ("y", "body"),
    [
        ("8*V[0]**2", "$"),
        ("8*V[0]", "$ |> sum(V[0])"),
        ("8*V[0]**2", "linear(differences(x) |> norm, 8*V[0]**2) + ($)"),
    ],
)
def test_mlp_on_pair_distances(y, body):
    template = program("S(4) * O(3)", "V", y, body.replace("$", "x |> differences |> norm |> $"))
    fix = spellings(template.replace("$", "mlp(8)"))[-1]
    assert fix == "linear(8*V[0]**2) |> silu"
    found = outputs(template.replace("$", fix))
    assert len(np.unique(found.reshape(8, -1)[0].round(9))) >= 4  # the sites differ


def test_mlp_as_the_strength_of_pair_forces():
    body = "sum(differences(x) * (x |> differences |> norm |> $), V[0])"
    template = program("S(4) * O(3)", "V", "V", body)
    first = spellings(template.replace("$", "mlp(8)"))[-1]
    second = spellings(template.replace("$", first))[-1]
    assert (first, second) == ("linear(8*V[0]**2) |> silu", "linear(V[0]**2)")
    assert outputs(template.replace("$", f"{first} |> {second}")).all()


@pytest.mark.parametrize(
    ("mirror", "distinct"), [("perm([1, 0, 3, 2], signs=[-1, -1, 1, 1])", 2), ("diag([-1, -1, 1, 1])", 4)]
)
def test_a_learned_spread_for_signed_joints(mirror, distinct):
    def policy(declaration, rep):
        return f"""
        group Legs on 4 {{ discrete mirror = {mirror} {declaration} }}
        model Policy over Legs {{ input x: V  output spread: {rep} = exp(param({rep})) }}"""

    offered = spellings(policy("", "V"))
    declaration = offered.pop(0) if offered[0].startswith("rep ") else ""
    spread = outputs(policy(declaration, offered[0]))
    assert spread.shape == (4,) and (spread > 0).all()
    assert len(np.unique(spread.round(9))) == distinct  # mirrored joints share one, and no others
