"""Declared groups: what is refused, grids, `embed` and `wreath`, and equality by value."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from emlpc.algebra import Generator, declare_group
from emlpc.algebra.matrices import distance, exponential, identity
from emlpc.diagnostics import Code, Fault
from tests.algebra.spelled import assert_close, images, refusal, rep, samples


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.eye(3), "is 3×3, but it must be 2×2"),
        (np.ones((2, 2)), "singular"),
        (np.array([[0.1, 0.2], [0.3, 0.6 + 1e-16]]), "singular"),
        (np.diag([1.0, 0.0]), "singular"),
        (np.diag([1.0, np.nan]), "nan"),
        (np.diag([1.0, np.inf]), "inf"),
    ],
)
def test_bad_generators(matrix, words):
    with pytest.raises(Fault, match=words):
        declare_group("G", 2, [Generator("g", False, matrix)])


def test_a_badly_scaled_generator_is_not_singular():
    assert declare_group("G", 2, [Generator("g", False, np.diag([1e-9, 1e9]))]).size == 2


def test_large_sparse_generators_stay_sparse():
    source = """group G on 40000 {
      discrete twist = kron(cycles(range(20000), size=20000), [[1, 1], [0, 1]])
      lie spin = kron(eye(20000), [[0, -1], [1, 0]])
    }"""
    base = rep("G", "V", source).multiplied
    assert [image.nnz for image in base.dual.images] == [60000, 40000]
    assert distance(base.images[0].T @ base.dual.images[0], identity(40000)) == 0
    assert distance(exponential(np.pi * base.images[1]), -identity(40000)) < 1e-14


def test_a_large_sparse_singular_generator_is_refused():
    assert "singular" in refusal("G", "V", "group G on 200 { discrete kron(eye(100), ones(2)) }").message


def test_a_large_sparse_finite_group_is_listed_and_sampled():
    source = "group G on 6000 { discrete kron(kron(eye(1000), cycles([0, 1, 2], size=3)), turn(2*pi / 5)) }"
    assert rep("G", "Regular", source).size == 15
    base = rep("G", "V", source)
    moved = base.act(base.group.sample(np.random.default_rng(0)), np.ones(6000))
    assert np.linalg.norm(moved) == pytest.approx(6000**0.5)


def test_groups_are_equal_by_value():
    def group(name, body):
        return rep(name, "V", f"group {name} on 2 {{ {body} }}").group

    assert group("A", "discrete a = diag([1, -1])") == group("B", "discrete b = diag([1, -1])")
    assert group("A", "discrete a = diag([1, -1])") != group("A", "discrete a = diag([-1, 1])")


def test_results_are_not_shared_between_groups_of_one_name():
    sizes = [rep("G", "Regular", f"group G on 2 {{ discrete turn(2*pi / {k}) }}").size for k in (3, 5)]
    assert sizes == [3, 5]


@pytest.mark.parametrize(
    "body",
    [
        "discrete [perm([(i + step) % 6 for i in range(6)]) for step in [2, 3]]  grid [6]",
        "discrete [cycles([i, i + 1]) for i in range(5)]  grid [2, 3]",
        "discrete perm([4, 5, 3, 1, 2, 0])  grid [2, 1, 3]",
        "discrete 2*cycles(range(6))  discrete 0.5*eye(6)  grid [6]",
    ],
)
def test_a_grid_may_have_its_shifts_as_products(body):
    assert rep("G", "V", f"group G on 6 {{ {body} }}").group.factors[0].grid


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("discrete cycles(range(6))  grid [2, 3]", "axis 1"),
        ("discrete perm([(i + 2) % 6 for i in range(6)])  grid [6]", "axis 0"),
        ("discrete cycles([0, 1, 3, 2, 4, 5])  grid [6]", "axis 0"),
        ("grid [6]", "axis 0"),
        ("discrete cycles(range(6))  grid [2, 2]", "6 cells"),
    ],
)
def test_a_false_grid_is_refused(body, words):
    error = refusal("G", "V", f"group G on 6 {{ {body} }}")
    assert error.code == Code.GRID and words in error.message


@pytest.mark.parametrize("group", ["O(2)", "U(1)", "S(2) * SO(2)"])
def test_embed_fixes_the_other_coordinates(group):
    inner, outer = rep(group, "V"), rep(f"embed({group}, 70)", "V")
    for generator, small, large in zip(inner.group.generators, images(inner), images(outer), strict=True):
        assert_close(large, block_diag(small, np.eye(70 - inner.size) * (not generator.lie)))


def test_embed_needs_room():
    assert refusal("embed(O(3), 2)", "V").code == Code.BAD_VALUE


@pytest.mark.parametrize(
    ("group", "order"), [("wreath(Z(3), 1)", 3), ("wreath(S(3), 2)", 72), ("wreath(C(2), 4)", 384)]
)
def test_the_order_of_a_wreath_product(group, order):
    assert rep(group, "Regular").size == order


def test_wreath_moves_whole_copies():
    for g, _ in samples(rep("wreath(SO(2), 3)", "V"), 10):
        blocks = np.linalg.det(g.reshape(3, 2, 3, 2).swapaxes(1, 2))
        assert_close(np.sort(blocks), [[0, 0, 1]] * 3)


def test_generator_names_stay_distinct():
    names = [generator.name for generator in rep("wreath(wreath(SO(2) * SO(2), 2), 2)", "V").group.generators]
    assert names == [
        "rotations[0]",
        "rotations_2[0]",
        "swap_copies",
        "cycle_copies",
        "swap_copies_2",
        "cycle_copies_2",
    ]
