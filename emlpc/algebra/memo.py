"""Results remembered by the exact values of their arguments.

`functools.cache` will not do: legs are equal within a tolerance, so it would make a result depend on
which of two nearly equal legs came first. Names are no part of a value, so a result must not depend on them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial, wraps
from hashlib import sha256
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_tables: list[Any] = []


def fingerprint(value: Any) -> bytes:
    """A hash of nested tuples of plain values and of values with a `digest`."""
    if isinstance(value, tuple):
        return sha256(b"".join(map(fingerprint, value))).digest()
    return value.digest if hasattr(value, "digest") else sha256(repr(value).encode()).digest()


@dataclass(frozen=True)
class _Call:
    key: tuple[bytes, ...]
    run: Callable[[], Any] = field(compare=False)


def memoised(function: Callable[P, R]) -> Callable[P, R]:
    table = lru_cache(maxsize=256)(lambda call: call.run())
    _tables.append(table)

    @wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        key = *map(fingerprint, args), *map(fingerprint, kwargs.items())
        return table(_Call(key, partial(function, *args, **kwargs)))

    return remembered


def forget() -> None:
    """Drop every remembered result."""
    for table in _tables:
        table.cache_clear()
