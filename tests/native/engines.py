"""What the tests of the engines share."""

import numpy as np
import pytest

from emlpc.ir.scalers import Scaler
from emlpc.model import with_network
from emlpc.native.toolchain import find_compiler
from tests.training.with_sets import with_weights

needs_compiler = pytest.mark.skipif(find_compiler() is None, reason="there is no C compiler")

ROWS = """
    model Rows over O(2) {
      input x: 2*V
      input gain: Scalar = [2]
      let h = concat(inner(x), gain) |> linear(3*Scalar) |> tanh |> dropout(0.4)
      output y: V = linear(x, V)*linear(h, Scalar)
      output size: Scalar = linear(h, Scalar)
    }"""
LABELLED = """
    model Labelled over Trivial(1) {
      input kind: OneOf(["a", "b", "c"])
      input x: Scalar
      output y: Scalar = linear(kind, Scalar)*log(x)
    }"""
RADIAL = """
    model Radial over O(3) {
      set Atom
      input position: Point(V) per Atom
      input cell: 3*V
      set Bond = neighbours(position, 3.0, cell)
      let d = norm(offsets(Bond))
      let pair = linear(mlp(d/3, 32), Scalar)*envelope(d, 3.0)
      output energy: Scalar = sum(sum(pair, Bond), Atom)
      output forces: V per Atom = -grad(energy, position)
      output stress: V**2 = stress(energy, Bond)
    }"""
LINKED = """
    model Linked over Trivial(1) {
      set Node
      set Link from Node to Node
      input size: Scalar per Node
      input length: Scalar per Link
      let message = concat(source(size, Link), length) |> linear(2*Scalar) |> tanh |> dropout(0.3)
      output flow: 2*Scalar per Link = message
      output total: Scalar = mean(sum(message, Link) |> linear(Scalar), Node)
    }"""


def scaled(source, dtype=np.float64, **scalers):
    """A model and its weights. Each keyword is a port's shift and scale."""
    model, params = with_weights(source, dtype)
    scalers = {name: Scaler(*map(np.array, pair)) for name, pair in scalers.items()}
    return with_network(model, scalers=scalers), params


def graphs(*sizes):
    """Samples of `LINKED`, from each one's numbers of nodes and links. The links are not sorted."""
    rng = np.random.default_rng(0)
    return [
        {
            "size": rng.normal(size=nodes),
            "length": rng.normal(size=links),
            "Link": rng.integers(0, nodes or 1, (links, 2)),
        }
        for nodes, links in sizes
    ]


def crystal(cells, origin=0.0):
    """A rattled cubic lattice as a sample of `RADIAL`, with about 20 edges for each atom."""
    sites = 1.8 * np.indices(cells).reshape(3, -1).T
    rattle = 0.1 * np.random.default_rng(0).normal(size=sites.shape)
    return {"position": origin + sites + rattle, "cell": 1.8 * np.diag(cells)}
