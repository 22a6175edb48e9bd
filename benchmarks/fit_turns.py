"""Timing the steps of `emlpc.fit`, in turns with other contenders.

A contender is a generator. Each `next` takes some steps, and gives their number.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Queue
from statistics import median
from threading import Thread
from time import perf_counter
from typing import Any

import numpy as np

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.native import jobs
from emlpc.symmetries import as_given, random_sample

_ELEMENTS = 8  # in each set of a sample
_SECONDS = 0.15  # of one turn
_FEWEST_STEPS = 4  # in one turn
_TRIAL_STEPS = 30  # at most, in the run that finds a step's time
_REPORTS = 100  # of a run without validation


class _Enough(Exception):
    pass


def random_data(model: emlpc.Model, rows: int) -> Any:
    rng, graph = np.random.default_rng(0), model.network.graph
    interface = interface_of(graph)
    samples = [as_given(graph, random_sample(model, rng, _ELEMENTS)) for _ in range(rows)]
    for name, port in interface.outputs.items():
        for sample in samples:
            elements = (_ELEMENTS,) if port.per else ()
            if port.labels:
                sample[name] = rng.choice(port.labels, (*elements, port.size // len(port.labels)))
            else:
                sample[name] = rng.normal(size=(*elements, port.size))
    if interface.sets:
        return samples
    return {name: np.stack([sample[name] for sample in samples]) for name in (*model.inputs, *model.outputs)}


def round_length(model: emlpc.Model, data: Any, **options: Any) -> int:
    """The steps of one turn, from a native trial whose rounds are single steps."""
    ends: list[float] = []

    def note(_: Any) -> None:
        ends.append(perf_counter())
        if len(ends) > 2 and (len(ends) > _TRIAL_STEPS or ends[-1] - ends[1] > _SECONDS):
            raise _Enough

    _until_enough(model, data, note, 1, engine="native", **options)
    return max(_FEWEST_STEPS, round(_SECONDS / min(np.diff(ends[1:]))))


def fit_turns(model: emlpc.Model, data: Any, engine: str, steps: int = 0, **options: Any) -> Iterator[int]:
    """A turn is a round of so many steps. The run waits for the next in a thread of its own."""
    jobs._LONG_JOB = jobs._FOR_EACH_TERM = 0  # the code that is timed is a long run's
    steps = steps or round_length(model, data, **options)
    reports: Queue[Any] = Queue()
    wanted: Queue[bool] = Queue()

    def pause(report: Any) -> None:
        reports.put(report)
        if not wanted.get():
            raise _Enough

    def run() -> None:
        try:
            _until_enough(model, data, pause, steps, engine=engine, **options)
        finally:
            reports.put(None)

    Thread(target=run).start()
    try:
        last = reports.get()
        while last is not None:
            wanted.put(True)
            before, last = last, reports.get()
            if last is not None:
                yield last.step - before.step
        raise SystemExit("the run ended early")
    finally:
        wanted.put(False)


def _until_enough(
    model: emlpc.Model, data: Any, callback: Callable[[Any], None], steps: int, batch: int, **options: Any
) -> None:
    """Train in rounds of so many steps, until the callback has had enough."""
    rows = len(data if isinstance(data, list) else next(iter(data.values())))
    epochs = _REPORTS * steps * batch // rows
    settings = {"lr": 1e-6, "validation": 0, "optimizer": "adam", "progress": False, **options}
    with suppress(_Enough):
        emlpc.fit(model, data, callback=callback, epochs=epochs, batch=batch, **settings)


def plain_turns(step: Callable[[], object]) -> Iterator[int]:
    while True:
        end, count = perf_counter() + _SECONDS, 0
        while count < _FEWEST_STEPS or perf_counter() < end:
            step()
            count += 1
        yield count


def step_times(contenders: Sequence[Any], clock: Callable[[], float], turns: int = 7) -> list[float]:
    """Each one's median seconds for a step. Its first turn, which compiles, is not counted."""
    times: list[list[float]] = [[] for _ in contenders]
    try:
        for _ in range(1 + turns):
            for contender, own in zip(contenders, times, strict=True):
                start, steps = clock(), next(contender)
                own.append((clock() - start) / steps)
    finally:
        for contender in contenders:
            contender.close()
    return [median(own[1:]) for own in times]
