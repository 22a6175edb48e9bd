"""A run as far as it has come, and the form in which a checkpoint holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from emlpc.checkpoint import contents
from emlpc.checkpoint.contents import Weights
from emlpc.training.settings import Settings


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
    """`data` is a digest of the data, and `state` has the slots of `update.py`, each by weight.

    The state is in the optimiser's own coordinates, which `features.py` works out again from the data.
    A run with a time limit has used up `seconds` of it.
    """

    settings: Settings
    data: str
    history: tuple[Report, ...]
    state: Mapping[str, Weights]
    seconds: float = 0.0

    def saved(self) -> Any:
        given = {name: x for name, x in asdict(self.settings).items() if name not in ("optimizer", "legacy")}
        history = tuple(contents.Report(**asdict(report)) for report in self.history)
        slots = (self.state.get(slot, {}) for slot in _SLOTS)
        return contents.Run(contents.Settings(**given), self.data, history, *slots, seconds=self.seconds)

    @staticmethod
    def of(saved: Any) -> "Run":
        history = tuple(Report(**asdict(report)) for report in saved.history)
        state = {slot: getattr(saved, slot) for slot in _SLOTS if getattr(saved, slot)}
        return Run(Settings(**asdict(saved.settings)), saved.data, history, state, saved.seconds)


_SLOTS = "latest", "first_moments", "second_moments", "average"
