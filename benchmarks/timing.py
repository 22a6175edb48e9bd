"""Timing on a noisy machine, and printing the results."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

Key = TypeVar("Key")

_TURN = 0.1  # seconds that one contender runs before the next


def interleaved(
    calls: Mapping[Key, Callable[[], object]], seconds: float = 2.0, rounds: int = 3
) -> dict[Key, float]:
    """The median time of each call, after two to warm up. They take turns, so that noise hits all alike.

    Each runs for about `seconds` in all, and has at least `rounds` turns. A call must wait for its result.
    """
    for call in calls.values():
        call(), call()
    times: dict[Key, list[float]] = {name: [] for name in calls}
    for turn in range(max(rounds, round(seconds / _TURN))):
        for name, call in calls.items():
            end = perf_counter() + _TURN
            while (turn < rounds or sum(times[name]) < seconds) and (start := perf_counter()) < end:
                call()
                times[name].append(perf_counter() - start)
    return {name: median(values) for name, values in times.items()}


class Process(NamedTuple):
    seconds: float
    peak_bytes: int
    printed: str

    @property
    def result(self) -> Any:
        """The JSON value on its last line."""
        return json.loads(self.printed.splitlines()[-1])


def run_python(*args: str, python: str = sys.executable, **environment: str) -> Process:
    """A fresh interpreter, from its start to its exit."""
    start = perf_counter()
    command = [python, *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"`{' '.join(command)}` failed")
    kilobytes = 1 if sys.platform == "darwin" else 1024
    return Process(perf_counter() - start, usage.ru_maxrss * kilobytes, printed)


def duration(seconds: float) -> str:
    value, unit = next((seconds / size, unit) for size, unit in _UNITS if seconds >= size or unit == "µs")
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


_UNITS = (1, "s"), (1e-3, "ms"), (1e-6, "µs")


def ratio(value: float) -> str:
    return f"{value:.0f}×" if value >= 10 else f"{value:.2f}×"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(flush=True)
