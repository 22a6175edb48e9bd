"""Each optimiser's least validation loss in the same CPU time, with its default settings, on the examples.

    python -m benchmarks.optimizers [--seconds 8] [--only TASK ...]

This is what `auto` rests on. The runs have a time limit, which is here taken in CPU time, on one thread.
It starts after the step is compiled.
"""

import os
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import emlpc
from benchmarks.timing import print_table
from emlpc.training.optimizers import optimizer_names
from examples import nbody_data
from examples.paper import tasks

EXAMPLES = Path(__file__).parents[1] / "examples"


class Task(NamedTuple):
    """It gets `times` the usual seconds. `settings` are those that the data needs."""

    file: str
    data: Callable[[np.random.Generator], Any]
    parameters: dict[str, Any] = {}  # noqa: RUF012
    times: float = 1
    settings: dict[str, Any] = {}  # noqa: RUF012


def digits(_: np.random.Generator) -> dict[str, np.ndarray]:
    from sklearn.datasets import load_digits

    found = load_digits()
    return {"image": found.images / 16, "digit": found.target}


def jets(rng: np.random.Generator) -> list[dict[str, Any]]:
    """Sprays of massless particles about two axes, or about three."""
    found = []
    for label in rng.integers(2, size=4000):
        axes, count = [0, 0, 1] + 0.3 * rng.normal(size=(2 + label, 3)), rng.integers(10, 20)
        p = rng.exponential(size=(count, 1)) * (rng.choice(axes, count) + 0.03 * rng.normal(size=(count, 3)))
        found.append({"momentum": np.column_stack([np.linalg.norm(p, axis=1), p]), "label": label})
    return found


def copper(rng: np.random.Generator) -> list[dict[str, Any]]:
    """Rattled crystals, with the labels of ASE's EMT."""
    from ase.build import bulk
    from ase.calculators.emt import EMT

    found = []
    for _ in range(200):
        atoms = bulk("Cu", a=rng.uniform(3.45, 3.75)).repeat(2)
        atoms.rattle(rng.uniform(0.02, 0.25), rng=rng)
        atoms.calc = EMT()
        labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        found.append(
            {"species": [*atoms.symbols], "position": atoms.positions, "cell": atoms.cell[:], **labels}
        )
    return found


# A potential's default loss depends on the optimiser.
ONE_LOSS = {"loss": {"energy": "mse", "forces": "mse"}, "weight": {"energy": 50}, "trust_labels": True}
TASKS = {
    "inertia": Task("inertia.emlp", lambda rng: tasks.inertia(rng, 3000)),
    "invariant": Task("invariant.emlp", lambda rng: tasks.o5(rng, 3000)),
    "Angles": Task("paper/best.emlp", lambda rng: tasks.o5(rng, 3000), {"model": "Angles"}, 0.25),
    "Amplitude": Task(
        "paper/best.emlp", lambda rng: tasks.scattering(rng, 3000), {"model": "Amplitude"}, 0.25
    ),
    "jets": Task("jets.emlp", jets, times=0.5),
    "nbody": Task("nbody.emlp", lambda rng: nbody_data.systems(rng, 1000), {"width": 32}),
    "potential": Task("potential.emlp", copper, {"elements": ["Cu"], "width": 8}, 2, ONE_LOSS),
    "digits": Task("digits.emlp", digits, times=2),
}


def least_loss(model: emlpc.Model, data: Any, **settings: Any) -> float:
    """The first two reports are of the first weights and of the first step, which is compiled."""
    reports: list[tuple[float, float]] = []

    def note(report: Any) -> None:
        reports.append((process_time(), report.validation))

    with patch(
        "emlpc.training.clock.monotonic", lambda: process_time() - reports[1][0] if reports[1:] else 0
    ):
        emlpc.fit(model, data, callback=note, progress=False, **settings)
    return min(loss for _, loss in reports)


def rows(names: list[str], seconds: float) -> Iterator[list[str]]:
    for name in names:
        file, draw, parameters, times, settings = TASKS[name]
        model, data = emlpc.compile(EXAMPLES / file, **parameters), draw(np.random.default_rng(0))
        settings = {"minutes": times * seconds / 60, **settings}
        losses = [least_loss(model, data, optimizer=one, **settings) for one in optimizer_names()]
        yield [name, f"{times * seconds:g}", *(f"{loss:.2g}" for loss in losses)]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=[*TASKS])
    args = parser.parse_args()
    os.environ["EMLPC_THREADS"] = "1"
    print_table(["example", "seconds", *optimizer_names()], rows(args.only, args.seconds))
