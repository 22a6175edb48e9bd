"""Whether a trained potential has holes: places of low energy, far from its data, into which dynamics fall.

python -m benchmarks.holes CHECKPOINT DATA

DATA is the XYZ file of crystals that it was trained on. The exit status is 1 if a check fails.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import combinations_with_replacement, tee
from typing import NamedTuple

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii
from ase.io.formats import open_with_compression
from ase.md.verlet import VelocityVerlet

from benchmarks.timing import print_table
from emlpc import Calculator

_LATTICES = "sc", "bcc", "fcc", "hcp", "diamond"
_VOLUMES = np.geomspace(0.1, 0.85, 30)  # over the ground state's
_WALL = 0.6  # of the sum of the covalent radii. The shortest real bonds, as in Cr₂ and Mo₂, lie just outside.
_MOST_DRIFT = 0.01  # of the first kinetic energy
_FEWEST_ATOMS = 50  # in dynamics


class Check(NamedTuple):
    name: str
    found: str
    passed: bool


def checks(calculator: Calculator, frames: Sequence[Atoms], steps: int = 1000) -> Iterator[Check]:
    """An element's ground state is its pure frame of least energy for each atom, by the data."""
    elements = sorted({symbol for frame in frames for symbol in frame.symbols})
    for pair in combinations_with_replacement(elements, 2):
        yield _dimer(calculator, pair)
    pure = ([frame for frame in frames if set(frame.symbols) == {element}] for element in elements)
    grounds = [min(own, key=_energy_per_atom) for own in pure if own]
    for ground in grounds:
        yield _squeezed(calculator, ground)

    rng = np.random.default_rng(0)
    crystal = grounds[0].copy()
    while len(crystal) < _FEWEST_ATOMS:
        crystal *= 1 + (np.arange(3) == crystal.cell.lengths().argmin())
    crystal.symbols = rng.choice(elements, len(crystal))
    masses = crystal.get_masses()[:, None]
    hot = rng.normal(size=(len(crystal), 3)) * np.sqrt(masses * units.kB * 10_000)
    yield _dynamics("10,000 K", calculator, crystal, hot, 0.5, steps)
    recoil = np.zeros_like(hot)
    aim = min(crystal.get_distances(0, range(1, len(crystal)), mic=True, vector=True), key=np.linalg.norm)
    recoil[0] = aim / np.linalg.norm(aim) * np.sqrt(2 * masses[0] * 100)
    yield _dynamics("a head-on recoil of 100 eV", calculator, crystal, recoil, 0.1, steps)


def _energy_per_atom(atoms: Atoms) -> float:
    return atoms.get_potential_energy() / len(atoms)


def _dimer(calculator: Calculator, pair: Sequence[str]) -> Check:
    radii = sum(covalent_radii[atomic_numbers[symbol]] for symbol in pair)
    for distance in np.arange(0.05, 2 * radii, 0.02):
        if not Atoms(pair, [[0, 0, 0], [distance, 0, 0]], calculator=calculator).get_forces()[1, 0] > 0:
            break
    return Check(f"the dimer {'-'.join(pair)}", f"repels out to {distance:.2f} Å", distance > _WALL * radii)


def _squeezed(calculator: Calculator, ground: Atoms) -> Check:
    element, heights = ground.symbols[0], {}
    for lattice in _LATTICES:
        atoms = bulk(element, lattice, a=3.0, covera=1.633 if lattice == "hcp" else None)
        atoms.calc = calculator
        for fraction in _VOLUMES:
            growth = fraction * ground.get_volume() / len(ground) * len(atoms) / atoms.get_volume()
            atoms.set_cell(atoms.cell * growth ** (1 / 3), scale_atoms=True)
            heights[lattice, fraction] = _energy_per_atom(atoms) - _energy_per_atom(ground)
    (lattice, fraction), least = min(heights.items(), key=lambda item: item[1])
    found = f"{least:+.2f} eV/atom over the ground state, for {lattice} at {fraction:.0%} of its volume"
    return Check(f"the lowest squeezed lattice of {element}", found, all(x > 0 for x in heights.values()))


def _dynamics(
    name: str, calculator: Calculator, crystal: Atoms, momenta: np.ndarray, femtoseconds: float, steps: int
) -> Check:
    atoms = Atoms(crystal, momenta=momenta, calculator=calculator)
    kinetic = atoms.get_kinetic_energy()
    totals = [atoms.get_total_energy() for _ in VelocityVerlet(atoms, femtoseconds * units.fs).irun(steps)]
    drift = np.ptp(totals) / kinetic
    found = f"the energy varies by {drift:.1e} of the kinetic, in {steps} steps of {femtoseconds} fs"
    return Check(name, found, drift < _MOST_DRIFT)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data")
    args = parser.parse_args()
    with open_with_compression(args.data) as file:  # ASE seeks each frame, which is slow in a compressed file
        frames = ase.io.read(StringIO(file.read()), ":", "extxyz")
    shown, done = tee(checks(Calculator(args.checkpoint), frames))
    print_table(["check", "found", "passed"], shown)
    sys.exit(not all(x.passed for x in done))


if __name__ == "__main__":
    main()
