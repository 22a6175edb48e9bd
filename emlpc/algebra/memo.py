"""Memoising on exact values: `==` on atoms allows a tolerance, so it cannot key a cache."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Call:
    key: tuple[Any, ...]
    arguments: tuple[Any, ...] = field(compare=False)


def memoised(function: Function) -> Function:
    """Remember recent results by each argument's `digest`, if it has one. They must hold no names."""

    @lru_cache(maxsize=128)
    def remembered(call: _Call) -> Any:
        return function(*call.arguments)

    @wraps(function)
    def wrapper(*arguments: Any) -> Any:
        return remembered(_Call(tuple(getattr(value, "digest", value) for value in arguments), arguments))

    return cast(Function, wrapper)
