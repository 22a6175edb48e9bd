"""A Verlet list gives exactly the edges of a fresh search, however the structure moves."""

import numpy as np
import pytest

from emlpc.ir.sets import Neighbours
from emlpc.native import skin
from emlpc.samples import edges
from emlpc.samples.edges import MOST_EDGES, TooManyEdges, neighbours
from emlpc.samples.interface import SampleError
from tests.native.engines import needs_compiler

pytest.importorskip("vesin")
pytestmark = needs_compiler

BOND = Neighbours("Atom", "position", 2.0, "cell")
CELLS = {
    "skewed": np.array([[5.0, 0, 0], [3, 4, 0], [-2, 1, 4.5]]),
    "thin": np.diag([0.7, 9.0, 8.0]),
    "slab": np.array([[4.0, 1, 0], [0, 0, 0], [0, 1, 5]]),
    "no vectors": np.zeros((3, 3)),
    "ribbon": np.array([[3.0, 1]]),
    "no cell": None,
}


@pytest.fixture
def searches(monkeypatch):
    made = []
    monkeypatch.setattr(skin, "_FEW", 0)
    monkeypatch.setattr(skin, "pairs_within", lambda *a, **k: made.append(1) or edges.pairs_within(*a, **k))
    return made


def table(found):
    """A row for each edge: its target, source and shift."""
    return np.column_stack([found.target, found.source, *([] if found.shift is None else [found.shift])])


def assert_exact(search, position, cell):
    """In the order of a sorted table, so that the list's history cannot change a result."""
    wanted = np.unique(table(neighbours(position, BOND.cutoff, cell)), axis=0)
    np.testing.assert_array_equal(table(search(BOND, position, cell, MOST_EDGES)), wanted)


@pytest.mark.parametrize("name", CELLS)
def test_a_random_walk_in_a_straining_cell(name, searches):
    rng, cell = np.random.default_rng(0), CELLS[name]
    size = 4 if cell is None else cell.shape[1]
    position, search = rng.uniform(-1, 5, (40, size)), skin.Skins(np.float64)
    for _ in range(60):
        strain = np.eye(size) + 0.004 * rng.normal(size=(size, size))
        position = position @ strain + 0.01 * rng.normal(size=position.shape)
        cell = None if cell is None else cell @ strain
        assert_exact(search, position, cell)
    assert 2 < len(searches) < 30


def test_the_worst_cases_for_the_skin(searches):
    search = skin.Skins(np.float64)
    for half in np.arange(1.101, 0.98, -0.01):  # head on, from just outside the skin
        assert_exact(search, np.array([[-half, 0, 0], [half, 0, 0]]), None)
    assert len(searches) == 2
    for length in np.arange(2.21, 1.9, -0.03):  # the atom stays, and its image comes
        assert_exact(search, np.zeros((1, 3)), np.diag([length, 9, 9]))
    for cell in np.diag([1.5, 0, 9]), np.diag([1.5, 1.5, 9]):  # a direction starts to repeat
        assert_exact(search, np.zeros((1, 3)), cell)
    assert_exact(search, np.zeros((0, 3)), np.eye(3))


def test_a_small_molecule_is_never_searched(monkeypatch):
    monkeypatch.setattr(skin, "pairs_within", None)
    for cell in None, np.zeros((3, 3)):
        search = skin.Skins(np.float64)
        for position in np.random.default_rng(0).uniform(0, 4, (3, 9, 3)):
            assert_exact(search, position, cell)


def test_faults_are_those_of_a_fresh_search():
    search = skin.Skins(np.float64)
    line = np.array([[0.0, 0, 0], [0.05, 0, 0], [2.1, 0, 0]])
    assert len(search(BOND, line, None, 2).source) == 2  # only the skin passes the limit
    with pytest.raises(TooManyEdges):
        search(BOND, line / 2, None, 2)
    assert_exact(search, line, None)
    with pytest.raises(SampleError, match="elements 0 and 1 are at one place"):
        search(BOND, line[[0, 0, 2]], None, MOST_EDGES)
    with pytest.raises(SampleError, match="linearly dependent"):
        search(BOND, line, np.ones((3, 3)), MOST_EDGES)


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_the_estimate_of_edges_is_near_their_number(rank):
    position, cell = np.random.default_rng(0).random((300, 3)) * [2, 2, 4] - 1e5, np.diag([2.0, 2, 4])[:rank]
    count = len(neighbours(position, 1.5, cell).source)
    edges._require_few_images(position, 1.5, cell, int(1.02 * count))
    with pytest.raises(TooManyEdges):
        edges._require_few_images(position, 1.5, cell, int(0.6 * count))
