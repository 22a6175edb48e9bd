"""The work on which interatomic potentials are compared, and how one process measures it.

A contender's module runs in the interpreter that has its library, so this file needs only NumPy and ASE.
"""

import json
import resource
import sys
from collections.abc import Callable, Sequence
from itertools import cycle
from statistics import median
from time import perf_counter, process_time
from typing import Any, TypeAlias

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import chemical_symbols

CUTOFF = 5.0
MOLECULE_ELEMENTS = ["H", "C", "N", "O"]
LEARNING_RATE = 1e-5  # small, so that no contender drifts to infinities or denormals

_FRAMES = 5
_WARM_UP = 4  # a peer's calls, as TorchScript profiles its first ones; emlpc has no settings, and gets one
_FEWEST_CALLS, _SECONDS = 3, 10.0

Call: TypeAlias = Callable[[], object]


def molecules(path: str | None) -> list[Atoms]:
    """The first frames of 3BPA; or its 27 atoms on a shaken grid, which has about as many edges."""
    if path:
        frames = ase.io.read(path, f":{_FRAMES}")
        return [Atoms(frame.numbers, frame.positions) for frame in frames]
    rng = np.random.default_rng(0)
    grid = np.indices((3, 3, 3)).reshape(3, -1).T * [1.2, 1.5, 3.2]
    return [Atoms("C12H12N2O", grid + 0.15 * rng.normal(size=grid.shape)) for _ in range(_FRAMES)]


def crystal(atoms: int, elements: int) -> Atoms:
    """Silicon's lattice, rattled, with a multiple of 32 or 200 atoms. Several elements take turns."""
    side = 25 if atoms % 50_000 == 0 else 5 if atoms % 200 == 0 else 2
    made = bulk("Si", cubic=True).repeat((side, side, atoms // (8 * side**2)))
    made.rattle(0.05)
    if elements > 1:
        made.symbols = np.resize(chemical_symbols[1 : 1 + elements], len(made))
    return made


def measure(
    training_step: Callable[[Sequence[Atoms], str], Call] | None, calculator: Callable[..., Any]
) -> None:
    """Do the job on the command line, and print its figures as JSON. Call it once all is imported.

    Both functions also take the name of one of the contender's settings. A step is taken on the mean squared
    energy and force; the frames' edges are found beforehand. A call finds its edges, as the atoms have moved.
    A job's `options` go to the calculator. With a `jump`, all atoms move that far, to defeat a skin.
    A step is on molecules, or on one `cell` of so many atoms.
    """
    job = json.loads(sys.argv[1])
    imports, start = _peak_bytes(), perf_counter()
    if "atoms" in job:
        atoms = crystal(job["atoms"], job["elements"])
        atoms.calc = calculator(atoms, job["setting"], **job.get("options", {}))
        call = moving(atoms, job.get("jump", 0.0))
    else:
        frames = [crystal(job["cell"], 1)] if "cell" in job else molecules(job["frames"])
        call = training_step(frames, job["setting"])
    call()
    first = perf_counter() - start
    for _ in range(job.get("warm_up", _WARM_UP if job["setting"] else 1) - 1):
        call()

    walls, cpus = [], []
    while len(walls) < job.get("calls", _FEWEST_CALLS) or sum(walls) < job.get("seconds", _SECONDS):
        wall, cpu = perf_counter(), process_time()
        call()
        walls.append(perf_counter() - wall)
        cpus.append(process_time() - cpu)
    figures = {"wall": median(walls), "cpu": median(cpus), "first": first, "bytes": _peak_bytes() - imports}
    print(json.dumps(figures | {"peak": _peak_bytes()}))


def moving(atoms: Atoms, jump: float) -> Call:
    """The atoms go to and fro, so that no random numbers are timed."""
    step = 1e-4 * np.random.default_rng(0).normal(size=atoms.positions.shape) + [jump, 0, 0]
    steps = cycle([step, -step])

    def call() -> None:
        atoms.positions += next(steps)
        forces = atoms.get_forces()
        if not (np.isfinite(atoms.get_potential_energy()) and np.isfinite(forces).all()):
            raise SystemExit("the potential is not finite")

    return call


def _peak_bytes() -> int:
    kilobytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * kilobytes
