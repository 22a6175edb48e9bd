"""Potentials and structures for the tests of the LAMMPS target, and what ASE gives for them."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.scalers import Composition, Scaler
from emlpc.model import with_network
from tests.targets.cases import relative

ase = pytest.importorskip("ase")

SPECIES = ["H", "C", "O"]


def potential(body, total="sum(e, Atom)", forces="-grad(energy, position)", labels=SPECIES, group="O(3)"):
    return emlpc.compile_source(f"""model M over {group} {{
      set Atom
      input species: OneOf({str(labels).replace("'", '"')}) per Atom
      input position: Point(V) per Atom
      input cell: 3*V
      set Bond = neighbours(position, 2.6, cell)
      let d = norm(offsets(Bond))
      let radial = bessel(d, 3, 2.6)*envelope(d, 2.6)
      let h = linear(species, 3*Scalar)
      {body}
      output energy: Scalar = {total}
      output forces: V per Atom = {forces}
      output stress: V**2 = stress(energy, Bond)
    }}""")


ONE_LAYER = "let e = linear(tanh(sum(radial*source(h, Bond), Bond)), Scalar)"

# Three layers with skips, two cutoffs, attention, a value that stays on the edges, and a map after the sum.
DEEP = """set Close = neighbours(position, 1.9, cell)
      let first = h + tanh(sum(radial*source(h, Bond), Bond))
      let near = envelope(norm(-2*offsets(Close)), 3.8)
      let second = first + tanh(sum(near*source(first, Close)*target(first, Close), Close))
      let kept = radial*source(second, Bond)*softmax(source(first, Bond), Bond)
      let pull = norm(sum(kept[0]*offsets(Bond), Bond))
      let third = concat(dropout(tanh(sum(kept, Bond)), 0.5), pull, count(Close), second*param(3*Scalar))"""
DEEP_TOTAL = "linear(concat(sum(third, Atom), count(Atom)), Scalar, bias=false)"

# Values on opposite edges: an odd one, one that has heard the neighbours, and a `reverse` of a `reverse`.
OPPOSITES = """let first = h + tanh(sum(radial*source(h, Bond), Bond))
      let toward = (radial*source(first, Bond))[0]*offsets(Bond)
      let both = inner(reverse(toward + target(sum(toward, Bond), Bond), Bond), toward)
      let e = linear(tanh(sum(both*target(h, Bond) + reverse(both*source(h, Bond), Bond), Bond)), Scalar)"""

TABULATED = """let strengths = linear(mlp(radial, 32), 3*Scalar)*envelope(d, 2.6)
      let first = h + tanh(sum(strengths*source(h, Bond), Bond))
      let e = linear(tanh(sum(strengths*source(first, Bond), Bond)), Scalar)"""

# Inputs with defaults: a label and numbers of the sample, and a number and a label of each atom.
INPUTS = """input head: OneOf(["pbe", "r2-scan"]) = "pbe"
      input charge: 2*Scalar = [0.5, -1]
      input field: V = [0, 0, 0.1]
      input moment: Scalar per Atom = 0.25
      input spin: OneOf(["up", "down"]) per Atom = "down"
      let state = tanh(linear(concat(h, moment, spin, charge), 3*Scalar, by=head))
      let along = inner(offsets(Bond), field)
      let first = tanh(sum(radial*(1 + along)*source(state, Bond), Bond))
      let e = linear(tanh(sum(radial*source(first, Bond), Bond)), Scalar)"""


def scaled(model, labels=("species",)):
    """The model with scalers, and with offsets that float32 could not hold."""
    length, energy = 1.25, 0.5
    table = np.array([[-13.6], [-1029.8], [-2042.6]])
    if len(labels) > 1:
        table = (table + np.array([0, 7.5])).reshape(-1, 1)
    offsets = {Composition("sum", "Atom", labels): table, Composition("sum", "Atom"): np.array([[0.25]])}
    scales = {"position": length, "cell": length, "forces": energy / length, "stress": energy / length**3}
    scalers = {name: Scaler(np.zeros(1), np.array([scale])) for name, scale in scales.items()}
    scalers["energy"] = Scaler(np.zeros(1), np.array([energy]), offsets)
    if "charge" in model.network.graph.inputs:
        scalers["charge"] = Scaler(np.array([1.0, 2.0]), np.array([3.0, 0.5]))
    return with_network(model, scalers=scalers)


def structure(name):
    """Random species on a shaken grid."""
    sites, cell, pbc = {
        "triclinic": ((7, 4, 3), [[11, 0, 0], [2, 6.5, 0], [-1.5, 2, 5]], True),
        "thinner than the cutoff": ((3, 1, 1), [[4.6, 0, 0], [0.4, 1.7, 0], [0.3, -0.5, 1.5]], True),
        "slab": ((3, 3, 2), [[5, 0, 0], [0, 5, 0], [0, 0, 3.5]], [True, True, False]),
        "an empty rank": ((2, 2, 2), np.diag([40.0, 30, 30]), False),
        "one atom": ((1, 1, 1), np.diag([30.0, 30, 30]), False),
    }[name]
    rng, grid = np.random.default_rng(0), np.indices(sites).reshape(3, -1).T
    places = (grid + rng.uniform(0.35, 0.65, grid.shape)) / sites * (1 if pbc else 0.1)
    return ase.Atoms(rng.choice(SPECIES, len(grid)), scaled_positions=places, cell=cell, pbc=pbc)


def by_ase(model, params, atoms):
    with jax.enable_x64(True):
        atoms.calc = emlpc.Calculator(model, jax.tree.map(np.float64, params), engine="jax")
        return atoms.get_potential_energy(), atoms.get_stress(), atoms.get_forces()


def require_agreement(found, wanted, volume, tolerance):
    energy, stress, forces, energies, virials = found
    assert energy == pytest.approx(wanted[0], rel=0, abs=tolerance * len(forces))
    assert energies.sum() == pytest.approx(energy, rel=1e-13)
    assert relative(stress, wanted[1]) < tolerance
    assert relative(forces, wanted[2]) < tolerance
    assert relative(virials.sum(0) / volume, wanted[1]) < tolerance
