"""Immutable dataclasses that are quick to define, for the many types of node in trees and graphs.

`dataclass(frozen=True)` compiles six methods for each class, which came to a fifth of a short command's time.
A record compiles only `__init__`. It compares, hashes and prints as a frozen dataclass does, and works with
`fields`, `replace` and `match`. An assignment to a field is refused by mypy, and not at run time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def record(cls: Class, /) -> Class: ...


@overload
def record(*, eq: bool = True, slots: bool = False) -> Callable[[Class], Class]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, slots: bool = False) -> Any:
    """With `eq=False` it keeps the equality that it defines or inherits, which is by default identity."""
    if cls is None:
        return partial(_define, eq=eq, slots=slots)
    return _define(cls, eq, slots)


def _define(cls: Any, eq: bool, slots: bool) -> Any:
    assert not (eq and "__eq__" in vars(cls)), f"{cls.__name__} defines its equality, so needs `eq=False`"
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would inspect the signature to write one
    cls = dataclass(eq=False, repr=False, slots=slots)(cls)
    cls.__repr__ = _text
    if eq:
        key = _values([part.name for part in fields(cls) if part.compare])
        cls.__eq__ = lambda a, b: key(a) == key(b) if type(a) is type(b) else NotImplemented
        cls.__hash__ = lambda self: hash(key(self))
    return cls


def _values(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    """`attrgetter` gives a tuple only for several names."""
    if len(names) > 1:
        return attrgetter(*names)
    if not names:
        return lambda self: ()
    only = attrgetter(*names)
    return lambda self: (only(self),)


def _text(self: Any) -> str:
    shown = (f"{part.name}={getattr(self, part.name)!r}" for part in fields(self) if part.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
