"""A program's signature: its keys, and how it checks, derives and draws arguments."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import emlpc
from emlpc.ir.sets import Listed, Plain
from emlpc.ir.signature import (
    BLOCK_ROLES,
    BLOCK_SIZE,
    REAL,
    Role,
    Signature,
    first_weights,
    member_table,
    parsed,
)
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

SIGNATURE = Signature(
    Interface(
        {"x": Port("V", 3, "Node"), "w": Port("Scalar", 1, "Link")},
        {},
        {"Node": Plain("Node"), "Link": Listed("Link", "Node", "Node")},
        tabled=("Node",),
    )
)
# Two samples, of two nodes and of one. The last sample, node and link are padding.
ARRAYS = {
    REAL: np.array([1.0, 1, 0]),
    "x": np.zeros((4, 3)),
    "w": np.array([[10.0], [11], [12], [0]]),
    Role.SAMPLE.of("Node"): np.array([0, 0, 1, 3]),
    Role.SLOTS.of("Node"): np.arange(2),
    Role.SOURCE.of("Link"): np.array([0, 2, 1, 4]),
    Role.TARGET.of("Link"): np.array([1, 2, 0, 4]),
}


@pytest.mark.parametrize("owner", ["Bond", "noise", "tile", "pair", "weight"])
def test_every_key_is_parsed_back(owner):
    for role in Role:
        name = "3" if role is Role.NOISE else owner
        assert parsed(role.of(name)) == (role, name)


def test_sizes_come_from_shapes_which_must_agree():
    assert SIGNATURE.sizes(ARRAYS) == {"batch": 3, "Node": 4, "Node.slot": 2, "Link": 4}
    for wrong in np.zeros((3, 1)), np.zeros((4, 2)), np.zeros(4):
        with pytest.raises(ValueError, match=r"has the shape .* but must have \(Link,"):
            SIGNATURE.sizes(ARRAYS | {"w": wrong})
    counts = {rows: mask.sum() for rows, mask in SIGNATURE.real_rows(ARRAYS).items()}
    assert counts == {"batch": 2, "Node": 3, "Link": 3}


@pytest.mark.parametrize("xp", [np, jnp])
def test_pairs_stay_within_samples_and_edges_are_sorted_by_target(xp):
    owners = np.repeat([0, 2, 3], [BLOCK_SIZE + 2, 1, 1])  # sample 1 is empty, and 3 is padding
    nodes = {Role.SAMPLE.of("Node"): owners, Role.SLOTS.of("Node"): np.arange(BLOCK_SIZE + 2)}
    arrays, back = SIGNATURE.for_loops(ARRAYS | nodes | {"mask": np.arange(4)}, {"mask": "Link"}, xp)
    roles = Role.BLOCK_SAMPLE, *BLOCK_ROLES
    sample, members, source, target = (np.asarray(arrays[role.of("Node")]) for role in roles)
    assert sample[sample < 3].tolist() == [0, 0, 2]
    assert (members[:3, :3] - BLOCK_SIZE * np.c_[[0, 1, 1]]).tolist() == [[0, 1, 2], [0, 1, 1], [2, 2, 2]]
    real = target < len(sample)
    assert (source[real].tolist(), target[real].tolist()) == ([0, 1, 0, 1, 2], [0, 0, 1, 1, 2])
    assert arrays[Role.SOURCE.of("Link")].tolist() == [1, 0, 2, 4]
    assert arrays["mask"].tolist() == [2, 0, 1, 3]
    np.testing.assert_array_equal(arrays["w"][back["Link"]], ARRAYS["w"])


def test_a_row_of_members_ends_with_its_last_element():
    assert member_table(np.array([3, 1, 2]), np.arange(3)).tolist() == [[0, 1, 2], [3, 3, 3], [4, 5, 5]]


def test_a_seed_draws_what_its_jax_key_does():
    model = emlpc.compile_source("model M over O(3) { input x: 3*V  output y: 2*V = linear(x, 2*V) }")
    [(name, wanted)] = model.init(jax.random.key(7)).items()
    np.testing.assert_array_equal(first_weights(model.network.graph.weights, 7, "float32")[name], wanted)
