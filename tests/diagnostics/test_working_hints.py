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


def only_hint(source):
    [warning] = emlpc.compile_source(source).warnings
    return warning.hint


def test_slices_and_signs_of_a_robot_s_observation():
    legs = """group Legs on 2 {
      discrete mirror = perm([1, 0], signs=[-1, -1])
      rep Spin on 3 { mirror = diag([-1, 1, -1]) }
    }"""
    template = legs + program("Legs", "2*Spin + V", "Spin", "sign(x[3:$])")
    with pytest.raises(emlpc.CompileError, match="cut at 3 or 6"):
        emlpc.compile_source(template.replace("$", "5"))
    assert set(abs(outputs(template.replace("$", "6")))) == {1}


def test_pairs_in_place_of_sites_that_meet_themselves():
    hint = only_hint(program("S(3) * O(3)", "V", "Scalar", "1 / norm(differences(x)) |> linear(Scalar)"))
    atoms, pairs = re.findall(r"`(set [^`]+)`", hint)
    model = emlpc.compile_source(f"""model M over O(3) {{ {atoms}  input x: Point(V) per Atom  {pairs}
      output energy: Scalar = sum(sum(1 / norm(source(x, Pair) - target(x, Pair)), Pair), Atom) / 2
      output force: V per Atom = -grad(energy, x) }}""")
    batch = model.batch([{"x": [[0, 0, 0], [0, 0, 2]]}])
    [found] = batch.split(quickly(model.apply)({}, batch))
    assert not model.warnings and found["energy"] == pytest.approx(1 / 2)
    np.testing.assert_allclose(found["force"], [[0, 0, -1 / 4], [0, 0, 1 / 4]])


def test_points_in_place_of_translations_in_the_group():
    hint = only_hint(program("S(2) * E(3)", "V", "V[0]**2", "x |> differences |> inner"))
    assert {"O(3)", "Point(V)", "norm", "differences"} <= set(re.findall(r"`([^`]+)`", hint))
    model = emlpc.compile_source(program("S(2) * O(3)", "Point(V)", "V[0]**2", "x |> differences |> norm"))
    assert not model.warnings
    np.testing.assert_allclose(quickly(model.apply)({}, np.array([1.0, 1, 1, 4, 5, 1])), [0, 5, 5, 0])


def test_rmsnorm_between_products_that_overflow(caplog):
    def deep(between):
        blocks = f"x |> repeat 8 {{ {between} residual {{ square }} }}"
        square = "layer square(x) { return x*linear(inner(x), Scalar) }"
        model = emlpc.compile_source(square + program("Lorentz", "2*V", "2*V", blocks))
        rng = np.random.default_rng(0)
        data = {"x": 9 * rng.normal(size=(4, 8))}
        return emlpc.predict(model, perturbed(model, rng, np.float32), data)["y"]

    assert not np.isfinite(deep("")).all()
    assert "`rmsnorm` if the group keeps no lengths" in caplog.text
    assert np.isfinite(deep("rmsnorm |>")).all()
