"""Keys of the cache: a hash of all that a computation is given, and of emlpc's own code.

A stale entry would be a wrong answer. So a value is hashed whole, field by field, and where that cannot be
done, as for a closure, there is no key and nothing is cached.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from emlpc.ir import checking
from emlpc.system import IMPORTED_AT

_PACKAGE = Path(__file__).parents[1]
_PLAIN = frozenset([type(None), bool, int, float, str, bytes, range, np.float64, np.int64, np.bool_])


def key_of(*values: object) -> bytes | None:
    """Give None while the tests check each pass, since they may also have patched one."""
    if checking.ENABLED or not (version := _version()):
        return None
    try:
        return sha256(repr([version, sys.version, np.__version__, *_tokens(values)]).encode()).digest()
    except _Opaque:
        return None


def is_code_unchanged() -> bool:
    """Whether the files are those that this process runs. An upgrade may have replaced them meanwhile."""
    try:
        return all(os.stat(path).st_ctime < IMPORTED_AT for path in _sources())
    except OSError:
        return False


@cache
def _sources() -> list[str]:
    found = (os.path.join(folder, name) for folder, _, names in os.walk(_PACKAGE) for name in names)
    return sorted(path for path in found if path.endswith((".py", ".c", ".h")))


@cache
def _version() -> bytes | None:
    try:
        digests = [sha256(Path(path).read_bytes()).digest() for path in _sources()]
    except OSError:
        return None
    return sha256(b"".join(digests)).digest() if digests and is_code_unchanged() else None


class _Opaque(Exception):
    """A value has parts that cannot be seen."""


def _tokens(root: object) -> Iterator[object]:
    """Spell a value out in plain ones. Each of its parts is a type and a count, and then so many others.

    What is compared by identity, as a node of a graph is, is spelt once and later referred to by number.
    """
    stack: list[Any] = [root]
    numbers: dict[object, int] = {}
    while stack:
        kind: type = type(value := stack.pop())
        if kind in _PLAIN:
            yield value
        elif kind is tuple or kind is list:
            if _PLAIN.issuperset(map(type, value)):
                yield [value]
            else:
                yield ("", len(value))
                stack += value
        elif (names := _field_names(kind)) is not None:
            if kind.__hash__ is object.__hash__:
                if value in numbers:
                    yield (numbers[value],)
                    continue
                numbers[value] = len(numbers)
            yield (kind.__module__, kind.__name__)
            stack += [getattr(value, name) for name in names]
        else:
            parts = _parts(value)
            yield (kind.__name__, len(parts))
            stack += parts


@cache
def _field_names(kind: type) -> list[str] | None:
    return [one.name for one in fields(kind)] if is_dataclass(kind) else None


def _parts(value: Any) -> list[object]:
    match value:
        case np.ndarray() | np.generic() if not value.dtype.hasobject:
            return [value.dtype.str, value.shape, sha256(value.tobytes()).digest()]
        case Enum():
            return [value.name]
        case str():
            return [str.__str__(value)]
        case tuple():
            return [*value]
        case Mapping():
            return [*value.keys(), *value.values()]
        case partial():
            return [value.func, value.args, value.keywords]
        case FunctionType(__closure__=None, __code__=code) if "<" not in code.co_qualname:
            if code.co_filename in _sources():
                return [value.__module__, code.co_qualname]
    raise _Opaque
