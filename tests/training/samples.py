"""Small models and data that several test files share."""

from functools import cache

import numpy as np

import emlpc

SPRING = """
    model Spring over O(2) {
      input x: 2*V
      output energy: Scalar = x |> inner |> mlp(8) |> linear(Scalar)
      output force: 2*V = -grad(energy, x)
    }"""
LINE = """
    model Line over O(2) {
      input mass: Scalar
      input x: V
      let h = concat(mass, x)
      output size: Scalar = linear(h, Scalar)
      output y: V = linear(h, V)
    }"""
NOISY = """
    model Noisy over O(2) {
      input x: 2*V
      output energy: Scalar = x |> linear(2*V, relax=0.1) |> inner |> mlp(8) |> dropout(0.2) |> linear(Scalar)
    }"""

compiled = cache(emlpc.compile_source)


def springs(rows, seed=0):
    """In awkward units: lengths of 1000, and an energy far from 0 that float32 cannot resolve."""
    x = 1000 * np.random.default_rng(seed).normal(size=(rows, 2, 2))
    stretch = x[:, 0] - x[:, 1]
    energy = -4209.6 + 1e-10 * np.sum(stretch**2, 1) / 2
    return {"x": x, "energy": energy, "force": 1e-10 * np.stack([-stretch, stretch], 1)}


def lines(rows, seed=0):
    rng = np.random.default_rng(seed)
    mass, x = rng.normal(5, 1, rows), rng.normal(size=(rows, 2))
    return {"mass": mass, "x": x, "size": 3 * mass + 1, "y": -2 * x}


def relative(found, wanted):
    """To the spread of what is wanted."""
    return np.sqrt(np.mean((found - np.reshape(wanted, found.shape)) ** 2)) / np.std(wanted)


PULLS = """
    model Pulls over O(2) {
      set Atom
      input kind: OneOf(["H", "O"]) per Atom
      input x: Point(V) per Atom
      set Bond = neighbours(x, 2.0)
      let near = sum(exp(-inner(offsets(Bond))), Bond)
      output energy: Scalar = sum(linear(concat(kind, near), Scalar, bias=false), Atom)
      output forces: V per Atom = -grad(energy, x)
    }"""


def molecules(count, seed=0):
    """Of 1 to 7 atoms, which `PULLS` can fit exactly. Float32 cannot resolve their energies."""
    rng = np.random.default_rng(seed)
    found = []
    for atoms in rng.integers(1, 8, count):
        kind, x = rng.choice(["H", "O"], atoms), rng.normal(size=(atoms, 2))
        apart = x[:, None] - x
        squares = (apart**2).sum(-1)
        pulls = np.exp(-squares) * (squares < 4) * (1 - np.eye(atoms))
        energy = np.where(kind == "H", -13.6, -20421.7).sum() + 0.01 * pulls.sum()
        found.append(
            {"kind": kind, "x": x, "energy": energy, "forces": 0.04 * (pulls[..., None] * apart).sum(1)}
        )
    return found


def save_molecules(path, samples):
    joined = {name: np.concatenate([sample[name] for sample in samples]) for name in ("kind", "x", "forces")}
    counts, energies = [len(sample["x"]) for sample in samples], [sample["energy"] for sample in samples]
    np.savez(path, **joined, energy=energies, Atom_count=counts)
