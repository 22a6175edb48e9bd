"""Results remembered by the exact values of their arguments.

`functools.cache` will not do: legs are equal within a tolerance, so it would make a result depend on
which of two nearly equal legs came first. Names are no part of a value, so a result must not depend on them.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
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


class _Call:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.key = (*map(fingerprint, args), *map(fingerprint, kwargs.items()))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self.key == other.key


def memoised(function: Callable[P, R]) -> Callable[P, R]:
    table = lru_cache(maxsize=256)(lambda call: function(*call.args, **call.kwargs))
    _tables.append(table)

    @wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> R:
        return table(_Call(args, kwargs))

    return remembered


def forget() -> None:
    """Drop every remembered result."""
    for table in _tables:
        table.cache_clear()
