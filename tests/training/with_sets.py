"""Small models with sets that several test files share."""

import numpy as np

from tests.training.samples import compiled

# Lennard-Jones, shifted to 0 at the cutoff as ASE's is. It has no weights.
PAIR = """
    model Pair over O(3) {
      set Atom
      input species: OneOf(["H", "Ar"]) per Atom
      input position: Point(V) per Atom
      input cell: 3*V
      set Bond = neighbours(position, 3.0, cell)
      let inverse = inner(offsets(Bond))**-3
      let pair = 4*(inverse*inverse - inverse) - 4*(3.0**-12 - 3.0**-6)
      output energies: Scalar per Atom = sum(pair, Bond)/2
      output energy: Scalar = sum(energies, Atom)
      output forces: V per Atom = -grad(energy, position)
      output stress: V**2 = stress(energy, Bond)
    }"""
GRAPH = """
    model Graph over Trivial(1) {
      set Node
      set Link from Node to Node
      input size: Scalar per Node
      output heard: Scalar per Node = sum(source(size, Link), Link)
      output topic: OneOf(["small", "=large"]) per Node = linear(size, 2*Scalar)
    }"""
CLOUD = """
    model Cloud over O(2) {
      set Dot
      input kind: OneOf(["a", "b"]) per Dot
      input x: 3*V per Dot
      input gain: Scalar = [2]
      let own = linear(concat(kind, inner(x)), Scalar)
      output total: Scalar = gain*sum(own, Dot)
      output part: Scalar per Dot = own
    }"""


def with_weights(source, dtype=np.float64):
    model = compiled(source)
    rng = np.random.default_rng(0)
    weights = model.network.graph.weights
    return model, {name: rng.normal(size=weight.shape).astype(dtype) for name, weight in weights.items()}


def clouds(sizes):
    rng = np.random.default_rng(0)
    return [{"kind": rng.choice(["a", "b"], n), "x": rng.normal(size=(n, 3, 2))} for n in sizes]
