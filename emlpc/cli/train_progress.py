"""Showing how training goes: a bar on a terminal, or a few lines in a log."""

import sys
from typing import Self

from rich import progress
from rich.console import Console

from emlpc.training.run import Report

_LOG_LINES = 10


class Progress:
    """It adds each report to `history`."""

    def __init__(self, history: list[Report], shown: bool) -> None:
        self._history, self._logged = history, shown and not sys.stderr.isatty()
        self.has_begun = False
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.description}",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=self._logged or not shown,
        )
        self._task = self._bar.add_task("compiling", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, step: int, steps: int) -> None:
        self.has_begun = True
        self._bar.update(self._task, completed=step, total=steps)

    def report(self, report: Report) -> None:
        text = f"loss {report.training:.3g}"
        text += "" if report.validation is None else f", validation {report.validation:.3g}"
        self._bar.update(self._task, description=text)
        before = self._history[-1].step if self._history else -1
        if self._logged and _LOG_LINES * report.step // report.steps > _LOG_LINES * before // report.steps:
            print(f"step {report.step:,} of {report.steps:,}: {text}", file=sys.stderr, flush=True)
        self._history.append(report)
