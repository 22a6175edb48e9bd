"""Finding edges, checking samples, and padding them to a few sizes."""

import numpy as np
import pytest

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.ir import sets
from emlpc.samples.edges import nearest, neighbours, pairs
from emlpc.samples.interface import SampleError
from emlpc.samples.joining import padded_size, samples_of
from tests.compiler.with_sets import brute_force

CELLS = {
    "skewed": [[2.0, 0, 0], [1.7, 1.5, 0], [-1.2, 0.9, 1.8]],
    "left-handed": [[0, 2.0, 0], [2, 0, 0], [0.3, 0, 2]],
    "thin": [[0.9, 0, 0], [0, 3, 0], [0, 0.5, 3]],
    "a tilted slab": [[1.5, 0, 1], [0, 0, 0], [0, 2, 0.5]],
    "a wire": [[0, 0, 0], [0, 0, 0], [0.7, 0.7, 0.7]],
    "open": np.zeros((3, 3)),
    "a plane": [[1.5, 0.4], [0, 1.2]],
    "one vector in a plane": [[1.0, 1.0]],
}


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("name", CELLS)
def test_neighbours_are_those_of_brute_force_wherever_the_atoms_lie(name, count):
    rng, cell = np.random.default_rng(0), np.array(CELLS[name], float)
    position = rng.random((count, cell.shape[1]))
    one = sets.Neighbours("Atom", "position", 1.9, "cell")
    wanted = brute_force(one, {"position": position, "cell": cell}, {"Atom": count})
    away = rng.integers(-20, 20, (count, len(cell))) * cell.any(axis=1)  # whole cells outside
    source, target, shift = neighbours(position + away @ cell, 1.9, cell)
    assert (np.diff(target) >= 0).all()
    found = np.column_stack([source, target, shift + away[source] - away[target]])
    assert sorted(map(tuple, found.tolist())) == sorted(wanted)


def test_nearest_keeps_all_that_tie():
    square = np.array([[0.0, 0], [1, 0], [0, 1 + 1e-7], [-1, 0], [0, -1.1]])
    source, target, _ = nearest(square, 1)
    assert sorted(source[target == 0]) == [1, 2, 3] and source[target == 4].tolist() == [0]
    assert len(nearest(square, 9).source) == 20


def test_too_many_edges_are_refused_before_they_are_listed(monkeypatch):
    monkeypatch.delattr("emlpc.samples.edges._vesin")
    position = np.random.default_rng(0).random((200, 3))
    for find in (
        lambda: neighbours(position, 1e4, np.eye(3)),
        lambda: neighbours(position, 2.0, None, limit=1000),
        lambda: neighbours(position, 30.0, np.diag([1.0, 1, 0]), limit=10**7),
        lambda: neighbours(position, 30.0, np.diag([1.0, 1, 1e5]), limit=10**7),
        lambda: neighbours(position, 1e3, np.diag([1.0, 0, 0]), limit=10**7),
        lambda: pairs(10**6, False),
    ):
        with pytest.raises(SampleError, match="the limit is"):
            find()


def test_edges_that_memory_cannot_hold_are_refused_below_the_limit(monkeypatch):
    monkeypatch.setattr("emlpc.samples.edges._room", lambda: 10**6)
    monkeypatch.delattr("emlpc.samples.edges._vesin")
    with pytest.raises(SampleError, match=r"about 3.1\de\+06 edges, and there is not enough memory"):
        neighbours(np.random.default_rng(0).random((200, 3)), 5.0, np.diag([1.0, 1, 0]))


def test_padding_takes_few_sizes_and_wastes_little_where_it_costs():
    sizes = [padded_size(count) for count in range(10**5)]
    assert all(size >= count for count, size in enumerate(sizes))
    assert (
        len(set(sizes)) < 45 and max(size / count for count, size in enumerate(sizes) if count > 2**14) < 1.13
    )


SOURCE = """model M over O(3) {
  set Atom
  set Link from Atom to Atom
  input species: OneOf(["H", "O"]) per Atom
  input position: V per Atom
  input cell: 3*V = [0, 0, 0, 0, 0, 0, 0, 0, 0]
  set Bond = neighbours(position, 2, cell)
  output y: Scalar per Atom = linear(concat(species, count(Bond), count(Link)), Scalar)
}"""
GOOD = {"species": ["H", "O"], "position": [[0, 0, 0], [1, 0, 0]], "Link": [[0, 1]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"species": ["H", "Xe"]}, "unknown label 'Xe' at element 1"),
        ({"species": ["H"]}, "different numbers of elements: 1 by `species`, 2 by `position`"),
        ({"Atom_count": 3}, "3 by `Atom_count`"),
        ({"position": [[0, 0, 0], [0, 0, np.nan]]}, "not finite at element 1"),
        ({"position": [[0, 1], [0, 0], [0, 0]]}, r"shape \(3, 2\)"),
        ({"position": [[1, 0, 0], [1, 0, 0]]}, "elements 0 and 1 are at one place"),
        ({"cell": np.eye(3)}, "at one place .in a periodic image"),
        ({"cell": [[3, 0, 0], [0, 3, 0], [3, 3, 0]]}, "linearly dependent"),
        ({"Link": [[0, 1], [1, 2]]}, "edge 1 of `Link` has the target 2"),
        ({"Link": [[0, -1]]}, "the target -1"),
        ({"Link": [[0, 1, 0], [1, 0, 0]]}, "transpose it"),
        ({"Link": None}, "it has no `Link`"),
    ],
)
def test_a_bad_sample_is_named(change, message):
    with pytest.raises(ValueError, match=f"sample 1: .*{message}"):
        emlpc.compile_source(SOURCE).batch([GOOD, GOOD | change])


def test_samples_that_are_searched_together_have_their_own_edges():
    rng = np.random.default_rng(0)
    cells = [np.zeros((3, 3))] * 6 + [3 * np.eye(3)]
    given = [
        {"species": ["H"] * n, "position": 4 * rng.random((n, 3)), "cell": cell, "Link": []}
        for n, cell in zip([5, 120, 0, 5, 1, 7, 5], cells, strict=True)
    ]
    found = samples_of(interface_of(emlpc.compile_source(SOURCE).network.graph), given).as_dicts()
    for sample, own in zip(given, found, strict=True):
        edges = np.column_stack([own[f"Bond.{part}"] for part in ("source", "target", "shift")])
        wanted = np.column_stack(neighbours(sample["position"], 2, sample["cell"]))
        assert sorted(edges.tolist()) == sorted(wanted.tolist()) and (np.diff(own["Bond.target"]) >= 0).all()
