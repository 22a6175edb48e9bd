"""How long each stage of a compile takes, for `emlpc build --timings`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Yield a dict, to which each stage within the block adds its seconds."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Time the block under this name, less any stages within it."""
    seconds = _seconds.get()
    if seconds is None:
        seconds = {}
    start, earlier = perf_counter(), sum(seconds.values())
    yield
    inner = sum(seconds.values()) - earlier
    seconds[name] = seconds.get(name, 0.0) + perf_counter() - start - inner
