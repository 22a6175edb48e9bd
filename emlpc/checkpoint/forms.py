"""Ways to store a value as JSON and arrays. Each checks what it reads, and builds only its own type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array


class Damaged(Exception):
    """What is wrong with a checkpoint's contents."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Damaged(problem)


@dataclass
class Store:
    """The arrays that the JSON refers to. They are named by content, so each is stored once."""

    arrays: dict[str, Array] = field(default_factory=dict)

    def add(self, array: Array) -> str:
        array = np.ascontiguousarray(array).reshape(array.shape)
        digest = sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        self.arrays[name := f"arrays/{digest[:20]}"] = array
        return name


class Form(NamedTuple):
    write: Callable[[Any, Store], Any]
    read: Callable[[Any, Store], Any]


def plain(kind: type, accepts: Callable[[Any], object], what: str) -> Form:
    def read(data: Any, _: Store) -> Any:
        require(type(data) is kind and accepts(data), f"expected {what}")
        return data

    return Form(lambda value, _: kind(value), read)


def one_of(*names: str) -> Form:
    return plain(str, names.__contains__, "one of " + ", ".join(names))


FLAG = plain(bool, lambda _: True, "true or false")
INDEX = plain(int, lambda n: 0 <= n < 2**53, "a whole number")
COUNT = plain(int, lambda n: 0 < n < 2**53, "a positive whole number")
NUMBER = plain(float, isfinite, "a finite number")
POSITIVE = plain(float, lambda x: 0 < x < np.inf, "a positive number")
TEXT = plain(str, lambda _: True, "text")
LINE = plain(str, str.isprintable, "one line of text")


def array(dtype: type, *ranks: int) -> Form:
    def read(name: Any, store: Store) -> Array:
        require(isinstance(name, str) and name in store.arrays, "expected the name of an array")
        found = store.arrays[name]
        require(found.dtype == dtype and found.ndim in ranks, "an array has the wrong type or rank")
        require(np.isfinite(found).all(), "an array is not finite")
        return found

    return Form(lambda value, store: store.add(np.asarray(value, dtype)), read)


def _inside(key: object, form: Form, data: Any, store: Store) -> Any:
    try:
        return form.read(data, store)
    except Damaged as damage:
        problem, *place = damage.args
        raise Damaged(problem, key, *place) from None


def many(item: Form) -> Form:
    def read(data: Any, store: Store) -> tuple[Any, ...]:
        require(isinstance(data, list), "expected a list")
        return tuple(_inside(k, item, entry, store) for k, entry in enumerate(data))

    return Form(lambda values, store: [item.write(value, store) for value in values], read)


def table(key: Form, item: Form) -> Form:
    def read(data: Any, store: Store) -> dict[str, Any]:
        require(isinstance(data, dict), "expected a table")
        return {_inside(k, key, k, store): _inside(k, item, entry, store) for k, entry in data.items()}

    return Form(lambda values, store: {k: item.write(value, store) for k, value in values.items()}, read)


def record(make: Callable[..., Any], /, **fields: Form) -> Form:
    """An object with exactly these attributes, which `make` takes as keywords."""

    def write(value: Any, store: Store) -> dict[str, Any]:
        return {name: form.write(getattr(value, name), store) for name, form in fields.items()}

    def read(data: Any, store: Store) -> Any:
        require(isinstance(data, dict) and data.keys() == fields.keys(), f"expected {{{', '.join(fields)}}}")
        return make(**{name: _inside(name, form, data[name], store) for name, form in fields.items()})

    return Form(write, read)


def optional(form: Form) -> Form:
    return Form(
        lambda value, store: None if value is None else form.write(value, store),
        lambda data, store: None if data is None else form.read(data, store),
    )


def choice(forms: Mapping[str, Form], tag: Callable[[Any], str] | None = None) -> Form:
    """`{tag: value}`. The tag is the name of the value's type, unless a function gives it."""

    def write(value: Any, store: Store) -> dict[str, Any]:
        name = tag(value) if tag else type(value).__name__
        return {name: forms[name].write(value, store)}

    def read(data: Any, store: Store) -> Any:
        known = isinstance(data, dict) and len(data) == 1 and data.keys() <= forms.keys()
        require(known, "expected one of " + ", ".join(forms))
        [(name, value)] = data.items()
        return _inside(name, forms[name], value, store)

    return Form(write, read)


def through(form: Form, there: Callable[[Any], Any], back: Callable[[Any], Any]) -> Form:
    """A value that is stored as another."""
    return Form(
        lambda value, store: form.write(there(value), store), lambda data, store: back(form.read(data, store))
    )
