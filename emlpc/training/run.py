"""A run as far as it has come, and the form in which a checkpoint holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any

from emlpc.checkpoint.contents import SavedRun, Weights
from emlpc.training.settings import Settings, checked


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


def reports_without_gain(history: Sequence[Report]) -> int:
    losses = [report.validation or 0.0 for report in history]
    return len(losses) - 1 - losses.index(min(losses))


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

    def saved(self) -> SavedRun:
        facts = {"settings": asdict(self.settings), "data": self.data, "seconds": self.seconds}
        return SavedRun(facts | {"history": [*map(asdict, self.history)]}, self.state)

    @staticmethod
    def of(saved: SavedRun) -> "Run":
        """Raises `ValueError` for facts that no run can have."""
        try:
            given, seconds = saved.facts["settings"], float(saved.facts["seconds"])
            released: dict[str, Any] = {} if "optimizer" in given else {"legacy": True, "optimizer": "adam"}
            settings = Settings(**released, **checked(given))
            history = tuple(Report(**report) for report in saved.facts["history"])
            counts = [n for report in history for n in (report.step, report.steps - 1)]
            numbers = [x for report in history for x in (report.training, report.validation or 0.0)]
            if not (history and all(type(n) is int and n >= 0 for n in counts)):
                raise ValueError("its steps are not whole numbers")
            if not all(map(isfinite, [*numbers, seconds])):
                raise ValueError("its losses are not finite")
            return Run(settings, str(saved.facts["data"]), history, saved.state, seconds)
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise ValueError(f"its facts are of another form ({error})") from None
