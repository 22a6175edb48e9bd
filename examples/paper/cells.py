"""Every run of the experiments. Settings were chosen on validation data that no run here uses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

SEEDS = (0, 1, 2)
SIZES = (30, 100, 300, 1000, 3000, 10000, 30000)
GROUPS = {
    "o5": ("O(5)", "SO(5)"),
    "inertia": ("O(3)", "SO(3)"),
    "scattering": ("O(1,3)", "SO(1,3)", "SOplus(1,3)"),
    "pendulum": ("O(2)", "SO(2)", "D(6)"),
}


@dataclass(frozen=True)
class Cell:
    """One run. `label` names its line in a table or a plot, and `settings` are keywords of `emlpc.fit`.

    The optimiser is the paper's, Adam, unless they name another.
    """

    experiment: str
    task: str
    label: str
    rows: int
    model: str
    settings: Mapping[str, Any]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.experiment}/{self.task}/{self.label}/n={self.rows}/seed={self.seed}"


def best() -> Iterator[Cell]:
    yield Cell("best", "o5", "Angles", 3000, "Angles", {"epochs": 2000, "lr": 1e-2})
    yield Cell("best", "o5", "Angles", 30000, "Angles", {"epochs": 400, "lr": 1e-2})
    yield Cell("best", "inertia", "Masses", 300, "Masses", {"epochs": 1000, "lr": 1e-2})
    yield Cell("best", "scattering", "Amplitude", 3000, "Amplitude", {"epochs": 200, "lr": 1e-2})
    yield Cell("best", "scattering", "Amplitude", 30000, "Amplitude", {"epochs": 20, "lr": 1e-2})
    swings = {"epochs": 300, "batch": 25, "lr": 1e-2, "init": 1.0, "ode": 0.2}
    yield Cell("best", "pendulum", "Springs", 500, "Springs", swings)
    forces = {"epochs": 380, "batch": 8, "lr": 1e-2, "weight": {"energy": 0.1}}
    yield Cell("best", "ethanol", "Messages", 950, "Messages", forces)


def regression() -> Iterator[Cell]:
    """The paper's batch size and number of epochs."""
    for task in "o5", "inertia", "scattering":
        model, inputs = (
            ("Inertia", {}) if task == "inertia" else ("Invariant", {"k": 2 if task == "o5" else 4})
        )
        for rows in SIZES:
            settings = {"epochs": min(1000, 900_000 // rows), "batch": 500, "lr": 3e-3}
            own = {**settings, "init": 0.5}
            for group in GROUPS[task]:
                yield Cell("regression", task, f"EMLP {group}", rows, model, own, {**inputs, "G": group})
            for label, augment in ("MLP", False), ("MLP augmented", True):
                init = 0.5 if augment or rows > 3000 else 0.25
                plain = {**settings, "init": init, "penalty": 0.0, "augment": augment}
                yield Cell(
                    "regression", task, label, rows, f"Plain{model}", plain, {**inputs, "G": GROUPS[task][0]}
                )


def tuned() -> Iterator[Cell]:
    """The paper's block with SOAP, in the cells where Adam is furthest from the best known error."""
    for task, rows, settings in (
        ("o5", 30, {"epochs": 600, "lr": 1e-2, "init": 0.25}),
        ("o5", 3000, {"epochs": 130, "batch": 250, "init": 1.0}),
        ("inertia", 30, {"epochs": 250, "lr": 0.08, "weight_decay": 0.5}),
        ("scattering", 100, {"epochs": 1000, "lr": 0.02, "weight_decay": 0.5}),
    ):
        cell = next(cell for cell in regression() if (cell.task, cell.rows) == (task, rows))
        yield replace(cell, experiment="tuned", settings={**cell.settings, "optimizer": "soap", **settings})


def pendulum() -> Iterator[Cell]:
    settings = {"epochs": 100, "batch": 25, "lr": 5e-3, "ode": 0.2}
    for model in "Hamiltonian", "Ode":
        for group in GROUPS["pendulum"]:
            yield Cell(
                "pendulum", "pendulum", f"{model} {group}", 500, model, settings, {"G": f"embed({group}, 3)"}
            )
        yield Cell("pendulum", "pendulum", f"{model} MLP", 500, f"Plain{model}", settings)


EXPERIMENTS = {experiment.__name__: experiment for experiment in (best, regression, tuned, pendulum)}


def cells(experiment: str) -> list[Cell]:
    return [replace(cell, seed=seed) for seed in SEEDS for cell in EXPERIMENTS[experiment]()]
