"""Showing how training goes: a bar in a terminal or a notebook, or a few lines in a log."""

import sys
from collections.abc import Callable
from importlib import import_module
from time import monotonic
from typing import Any, Self

from rich import progress
from rich.console import Console

from emlpc.training.run import Report

_LOG_LINES = 10
_REFRESHES = 4  # in a second


class Progress:
    """A listener that passes each report on to `callback`. If `shown` is None, it shows a bar or nothing.

    The last report before a resumed run was of the step `reported`.
    """

    def __init__(
        self, shown: bool | None, callback: Callable[[Report], object] | None, reported: int = -1
    ) -> None:
        console = Console(stderr=True)
        in_terminal = not console.is_jupyter and sys.stderr is not None and sys.stderr.isatty()
        self._in_notebook = shown is not False and console.is_jupyter
        self._logged = bool(shown) and not (in_terminal or self._in_notebook)
        self._callback, self._reported, self.has_begun = callback, reported, False
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "{task.description}",
            console=console,
            transient=True,
            redirect_stdout=in_terminal and sys.stdout.isatty(),  # so a callback prints above the bar
            refresh_per_second=_REFRESHES,
            disable=shown is False or not in_terminal,
        )
        self._task = self._bar.add_task("compiling", total=None)
        self._cell: Any = None
        self._next_refresh = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        if self._in_notebook:  # rich's own bar would need ipywidgets there
            self._cell = import_module("IPython.display").display(self._picture(), display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._cell:
            self._cell.update(self._picture())

    def advance(self, step: int, steps: int) -> None:
        self.has_begun = True
        self._update(completed=step, total=steps)

    def report(self, report: Report) -> object:
        text = f"loss {report.training:.3g}"
        text += "" if report.validation is None else f", validation {report.validation:.3g}"
        self._update(description=text)
        before, now = (_LOG_LINES * step // report.steps for step in (self._reported, report.step))
        if self._logged and now > before:
            print(f"step {report.step:,} of {report.steps:,}: {text}", file=sys.stderr, flush=True)
        self._reported = report.step
        return self._callback(report) if self._callback else None

    def _update(self, **fields: Any) -> None:
        self._bar.update(self._task, **fields)
        if self._cell and monotonic() >= self._next_refresh:
            self._cell.update(self._picture())
            self._next_refresh = monotonic() + 1 / _REFRESHES

    def _picture(self) -> Any:
        return self._bar.make_tasks_table(self._bar.tasks)
