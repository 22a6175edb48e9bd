"""A progress bar for solves that turn out to be long. Quick ones draw nothing, and import nothing for it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from emlpc.solve.progress import listening

PATIENCE = 1.0  # seconds


@contextmanager
def solve_bar() -> Iterator[None]:
    """Show what the solvers report on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    reports: list[tuple[str, float]] = []
    finished = Event()

    def keep(stage: str, fraction: float) -> None:
        reports[:] = [(stage, fraction)]

    # One call of LAPACK can take many seconds, so the bar keeps its own time.
    drawing = Thread(target=_draw, args=(reports, finished), daemon=True)
    drawing.start()
    try:
        with listening(keep):
            yield
    finally:
        finished.set()
        drawing.join()


def _draw(reports: list[tuple[str, float]], finished: Event) -> None:
    while not finished.wait(PATIENCE) and not reports:
        pass
    if finished.is_set():
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1.0)
        while True:
            [(stage, fraction)] = reports
            bar.update(task, description=stage, completed=min(fraction, 0.99), refresh=True)
            if finished.wait(0.1):
                return
