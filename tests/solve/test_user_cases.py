"""Groups and reps that users of other libraries have tripped over."""

from pathlib import Path

import pytest

from emlpc import CompileError, basis, compile_source
from emlpc.solve import maps
from tests.algebra.spelled import refusal, rep

ROBOTS = (Path(__file__).parents[2] / "examples" / "robots.emlp").read_text(encoding="utf-8")
WEIGHTED = "group G on 2 { lie diag([1, 2]) }"
TYPED = "group G on 2 {{ discrete [[-0.5, -0.866], [0.866, -0.5]] {} }}"


@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
@pytest.mark.parametrize(
    ("group", "spelling", "source", "dimension"),
    [
        ("SO(3) * S(5)", "(V[1] + V[0]*V[1]) >> V[0]", "", 1),
        ("SO(3)", "2*V >> Scalar", "", 0),
        ("O(3)", "V**2 >> V", "", 0),
        ("O(3)", "V**2 >> Det*V", "", 1),
        ("G", "V >> V", WEIGHTED, 2),
        ("G", "V**2", WEIGHTED, 0),
        ("G", "V**2 >> V", WEIGHTED, 1),
        ("GL(2)", "(V**2 + V.T) >> (V**2 + V.T)", "", 3),
        ("O(3)", "(V**2 + V.T) >> (V**2 + V.T)", "", 4),
        ("SO(3)", "(V**2 + V.T) >> (V**2 + V.T)", "", 6),
        ("SU(2)", "V >> V", "", 1),
        ("SU(2)", "real(V) >> real(V)", "", 4),
        ("G", "V**2", TYPED.format("tolerance 1e-3"), 2),
        pytest.param("Quadruped", "V >> V", ROBOTS, 36, id="robot maps"),
        pytest.param("Quadruped", "V", ROBOTS, 3, id="robot invariants"),
        ("SO(3) * SO(3)", "V[0] >> V[1]", "", 0),
        ("SO(3) * SO(3)", "V >> V", "", 1),
    ],
)
def test_dimensions(group, spelling, source, dimension, solver):
    assert basis(group, spelling, source, solver=solver).dimension == dimension


def test_sizes_under_a_product():
    assert [rep("SO(3) * S(5)", spelling).size for spelling in ("V[1] + V[0]*V[1]", "V[0]")] == [20, 3]


def test_two_groups_of_one_name_in_one_process():
    turning, flipping = "group G on 2 { lie [[0, -1], [1, 0]] }", "group G on 2 { discrete -eye(2) }"
    assert [basis("G", "V**2", source).dimension for source in (turning, flipping, turning)] == [2, 4, 2]


@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
@pytest.mark.parametrize("spelling", ["V**2", "V**3", "Sym(2, V)", "V**6"])
def test_a_rounded_rotation_is_never_a_silent_zero(spelling, solver):
    with pytest.raises(CompileError, match=r"`tolerance \de-4`"):
        basis("G", spelling, TYPED.format(""), solver=solver)


def test_a_rounded_rotation_in_a_model_is_refused_at_its_layer():
    model = "model M over G { input x: V**2  output y: Scalar = linear(x, Scalar) }"
    with pytest.raises(CompileError, match="tolerance") as raised:
        compile_source(TYPED.format("") + model)
    assert raised.value.diagnostics[0].span.text == "linear(x, Scalar)"


@pytest.mark.parametrize(
    ("source", "relation"),
    [
        (
            "group G on 2 { discrete flip = diag([-1, 1])  rep R on 2 { flip = [[0, -1], [1, 0]] } }",
            "flip**2",
        ),
        (
            "group G extends O(2) { rep R on 2 { rotations = [[[0, -1], [1, 0]]]  mirror = eye(2) } }",
            "mirror",
        ),
    ],
)
def test_wrong_images_name_the_broken_relation(source, relation):
    diagnostic = refusal("G", "R", source)
    assert diagnostic.code == "E0203"
    assert relation in diagnostic.message


def test_copies_share_one_solve():
    [(_, vector)] = rep("SO(3)", "128*V").terms
    assert maps(vector, vector) == ((),)  # the identity, which needs no array at all
    assert basis("SO(3)", "128*V >> 128*V").dimension == 16384
