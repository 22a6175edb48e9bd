"""What a checkpoint holds. A new field here needs its entry in the table of `format3.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from emlpc.algebra import Group, Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler
from emlpc.ir.typed import Origin

Weights = Mapping[str, Array]

LOSSES = ("mse", "mae", "huber", "cross_entropy")
DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Settings:
    """All that decides the course of a run, beside the model and the data."""

    epochs: int
    batch: int
    lr: float
    init: float
    seed: int
    loss: Mapping[str, str]
    weight: Mapping[str, float]
    penalty: float
    augment: bool
    ode: float | None
    validation: float
    dtype: str
    delta: float = 0.01
    average: float = 0.0
    minutes: float | None = None
    engine: str = "jax"


@dataclass(frozen=True)
class Report:
    """The mean training loss since the last report, and the validation loss now."""

    step: int
    steps: int
    training: float
    validation: float | None


def best_report(history: Sequence[Report]) -> Report:
    """The last of those with the least validation loss. Without validation, that is the last of all."""
    return min(reversed(history), key=lambda report: report.validation or 0.0)


@dataclass(frozen=True, eq=False)
class Run:
    """A run as far as it has come: the latest weights, Adam's two moments, and a digest of the data.

    `average` is the weights' moving average, if the run keeps one. All four are in the optimiser's own
    coordinates, which it works out again from the data. A run with a time limit has used up `seconds` of it.
    """

    settings: Settings
    data: str
    history: tuple[Report, ...]
    latest: Weights
    first_moments: Weights
    second_moments: Weights
    average: Weights = field(default_factory=dict)
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A run, which only `training/` understands: plain JSON, and for each slot an array for each weight."""

    facts: Mapping[str, Any]
    state: Mapping[str, Weights]

    def __getattr__(self, name: str) -> Any:
        """Until the last reader of `Run` is gone."""
        if name.startswith("_") or name in ("facts", "state"):
            raise AttributeError(name)
        if name == "settings":
            return Settings(**self.facts[name])
        if name == "history":
            return tuple(Report(**report) for report in self.facts[name])
        return self.facts[name] if name in self.facts else self.state.get(name, {})


@dataclass(frozen=True, eq=False)
class Unfolded:
    """The scalers that a run trains with, and the best of the weights that it learns to correct them.

    The checkpoint's own scalers have those corrections folded in.
    """

    scalers: Mapping[str, Scaler]
    corrections: Weights


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The fields from `graph` to `shortest` are those of `model.Network`."""

    group: Group
    inputs: Mapping[str, Rep]
    outputs: Mapping[str, Rep]
    graph: BlockGraph
    origin: Origin
    scalers: Mapping[str, Scaler]
    time_step: float | None
    shortest: Mapping[str, Array]
    weights: Weights
    run: SavedRun | None = None
    unfolded: Unfolded | None = None
