"""Edges in tiles, and sums of messages that are never made."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emlpc.backends.jax.tiles import tiles
from emlpc.ir.sizes import Symbol, per_row
from tests.compiler import test_sets
from tests.compiler.harness import quickly, relative
from tests.compiler.with_sets import SetCase

TILED = {"tiled_from": 0}

MODELS = {
    "couplings with strengths": """model M over O(3) {
      set Atom
      input position: Point(V) per Atom
      input h: 4*Scalar + 4*V per Atom
      input cell: 3*V
      set Bond = neighbours(position, 2.5, cell)
      let angles = harmonics(offsets(Bond), 2)
      let paths = couple(source(h, Bond), angles, typeof(angles))
      let strengths = linear(1/norm(offsets(Bond)), copies(paths)*Scalar)
      output around: typeof(paths) per Atom = sum(paths*strengths/7*cos(norm(offsets(Bond))), Bond)
      output forces: V per Atom = grad(sum(linear(inner(around), Scalar), Atom), position)
    }""",
    "a group that keeps no lengths, on listed edges": """model M over Lorentz {
      set Jet
      set Track
      set Link from Track to Jet
      input p: 5*V per Track
      input q: V per Link
      input kind: OneOf(3) per Link
      input bias: 5*Scalar
      let paths = couple(source(p, Link), q, Scalar + V**2)
      output heard: typeof(paths) per Jet = mean(linear(kind, copies(paths)*Scalar)*paths, Link)
      output plain: 5*V + 5*Scalar per Jet = sum(concat(outer(bias, q), bias), Link)
      output own: 5*V per Link = outer(bias, q)
    }""",
    "several paths between two summands": """model M over SO(2) {
      set Body
      input x: 3*V + 3*Scalar per Body
      input u: V per Body
      set Pair = pairs(Body, loops=true)
      let paths = couple(source(x, Pair), target(u, Pair), Scalar + V + V**2)
      output y: typeof(paths) per Body = sum(paths*linear(source(inner(u), Pair), copies(paths)*Scalar), Pair)
    }""",
} | {name: test_sets.MODELS[name] for name in ("a listed graph", "sets beside sites")}


def widest_on_edges(program):
    shapes = [statement.tensor.shape for statement in program.statements]
    on_edges = [shape for shape in shapes if {Symbol("Bond"), Symbol("Bond.slot")} & set(shape)]
    return max(map(per_row, on_edges))


@pytest.mark.parametrize("name", MODELS)
def test_values_agree_with_the_oracle_when_a_target_needs_no_tile_or_several(name):
    case = SetCase(MODELS[name], sizes=(2, 0, 1) if "cell" in MODELS[name] else (3, 0, 1, 10))
    assert ".tile" in str([statement.tensor.shape for statement in case.program(**TILED).statements])
    assert case.interpreted_error(**TILED) < 1e-10


QUICK = "several paths between two summands"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == QUICK else pytest.mark.slow) for name in MODELS]
)
def test_two_derivatives_agree_with_the_oracle_and_spare_slots_make_no_nan(name):
    assert np.max(SetCase(MODELS[name], sizes=(2, 0, 1)).derivative_errors(**TILED)) < 1e-9


def test_wide_messages_are_tiled_unasked_and_never_made():
    case = SetCase(
        """model M over O(3) {
      set Atom
      input position: Point(V) per Atom
      input h: 32*Scalar per Atom
      set Bond = neighbours(position, 9.0)
      let paths = couple(source(h, Bond), offsets(Bond), V)
      output y: 32*V per Atom = sum(paths*linear(norm(offsets(Bond)), 32*Scalar), Bond)
    }""",
        sizes=(40,),
    )
    assert widest_on_edges(case.program(tiled_from=np.inf)) == 96
    assert widest_on_edges(case.program()) == 32
    plain, tiled = (quickly(case.emitted(**costs)) for costs in ({"tiled_from": np.inf}, {}))
    assert relative(tiled(case.params, case.batch), plain(case.params, case.batch)) < 1e-12


@pytest.mark.parametrize("count, parents", [(0, 0), (0, 3), (4, 0), (5, 9), (9, 1), (90, 10), (400, 3)])
def test_every_edge_lies_in_one_slot_of_a_tile_of_its_target(count, parents):
    rng = np.random.default_rng(count)
    layout = quickly(lambda arrays: tiles(arrays, "E", "A", "A"))
    most_tiles = np.arange(count) % max(parents, 1)  # 90 edges leave all but one slot of ten tiles spare
    for target in (rng.integers(parents + 1, size=count), most_tiles, np.zeros(count, int)):
        arrays = {"E.source": target[::-1], "E.target": target, "A.sample": np.zeros(parents, int)}
        found = jax.tree.map(np.asarray, layout(jax.tree.map(jnp.asarray, arrays)))
        edges, real = found["E.tile.edges"], found["E.tile.edges"] < count
        assert sorted(edges[real]) == np.flatnonzero(target < parents).tolist()
        assert (found["E.tile.targets"] == np.where(real, found["E.tile.target"][:, None], parents)).all()
        assert (found["E.tile.targets"][real] == target[edges[real]]).all()
        assert (found["E.tile.sources"][real] == target[::-1][edges[real]]).all()
        assert (found["E.tile.sources"][~real] == parents).all()
