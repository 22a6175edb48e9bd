"""Ways to store a value as JSON and arrays. Each checks what it reads, and builds only its own type.

Formats are described with these forms. Released files depend on them, so add a form rather than change one.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field
from hashlib import sha256
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Damaged(Exception):
    """What is wrong with a checkpoint's contents. The arguments are the problem, then the path to it."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Damaged(problem)


class Form(NamedTuple):
    """How one kind of value becomes JSON, and back. A record's field may be absent if it has a `default`."""

    write: Callable[[Any, "Store"], Any]
    read: Callable[[Any, "Store"], Any]
    default: Any = MISSING


@dataclass
class Store:
    """What forms share while one file is read or written.

    `parts` holds the format's named forms, and `tags` the name under which each class is stored.
    `arrays` holds those that the JSON refers to. They are named by content, so each is stored once.
    """

    parts: Mapping[str, Form]
    tags: Mapping[Any, str] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def add(self, array: NDArray[Any]) -> str:
        array = np.ascontiguousarray(array).reshape(array.shape)
        digest = sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        name = f"arrays/{digest[:20]}"
        self.arrays[name] = array
        return name


# Numbers and text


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
NAME = plain(str, str.isidentifier, "a name")
WEIGHT_NAME = plain(str, lambda name: name and name.isprintable() and "." not in name, "a weight's name")


# Forms made of forms


def _inside(key: object, form: Form, data: Any, store: Store) -> Any:
    """Read one entry of a container, adding its key to the path of any damage."""
    try:
        return form.read(data, store)
    except Damaged as damage:
        problem, *place = damage.args
        raise Damaged(problem, key, *place) from None


def part(name: str) -> Form:
    """The form of this name in whichever format is in use, so a later format can replace just that part."""
    return Form(
        lambda value, store: store.parts[name].write(value, store),
        lambda data, store: store.parts[name].read(data, store),
    )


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


def record(make: Callable[..., Any], fields: Mapping[str, Form]) -> Form:
    """An object with these attributes, which `make` takes as keywords."""
    defaults = {name: form.default for name, form in fields.items() if form.default is not MISSING}
    required = fields.keys() - defaults.keys()

    def write(value: Any, store: Store) -> dict[str, Any]:
        return {name: form.write(getattr(value, name), store) for name, form in fields.items()}

    def read(data: Any, store: Store) -> Any:
        complete = isinstance(data, dict) and required <= data.keys() <= fields.keys()
        require(complete, f"expected {{{', '.join(fields)}}}")
        found = {name: _inside(name, fields[name], entry, store) for name, entry in data.items()}
        return make(**(defaults | found))

    return Form(write, read)


def added(form: Form, default: Any) -> Form:
    """A field that older files lack. `default` is the value that says what they meant."""
    return form._replace(default=default)


def optional(form: Form) -> Form:
    return Form(
        lambda value, store: None if value is None else form.write(value, store),
        lambda data, store: None if data is None else form.read(data, store),
    )


def choice(forms: Mapping[str, Form], tag: Callable[[Any], str] = lambda value: type(value).__name__) -> Form:
    """`{tag: value}`. A record's tag is its name in the format, and `tag` gives that of any other value."""

    def write(value: Any, store: Store) -> dict[str, Any]:
        name = store.tags.get(type(value)) or tag(value)
        return {name: forms[name].write(value, store)}

    def read(data: Any, store: Store) -> Any:
        known = isinstance(data, dict) and len(data) == 1 and data.keys() <= forms.keys()
        require(known, "expected one of " + ", ".join(forms))
        [(name, value)] = data.items()
        return _inside(name, forms[name], value, store)

    return Form(write, read)


def either(*names: str) -> Form:
    """One of these named parts."""
    return choice({name: part(name) for name in names})


LABEL = choice({"str": TEXT, "int": plain(int, lambda _: True, "an integer")})


def through(form: Form, there: Callable[[Any], Any], back: Callable[[Any], Any]) -> Form:
    """A value that is stored as another."""
    return Form(
        lambda value, store: form.write(there(value), store), lambda data, store: back(form.read(data, store))
    )


# Arrays


def array(dtype: type, *ranks: int, finite: bool = True) -> Form:
    def read(name: Any, store: Store) -> NDArray[Any]:
        require(isinstance(name, str) and name in store.arrays, "expected the name of an array")
        found = store.arrays[name]
        require(found.dtype == dtype and found.ndim in ranks, "an array has the wrong type or rank")
        require(not finite or np.isfinite(found).all(), "an array is not finite")
        return found

    return Form(lambda value, store: store.add(np.asarray(value, dtype)), read)


def real_or_complex(rank: int) -> Form:
    """Safetensors has no complex128, so a complex array's two parts are a last axis."""

    def parted(values: NDArray[Any]) -> NDArray[Any]:
        return np.stack([values.real, values.imag], -1)

    def joined(parts: NDArray[Any]) -> NDArray[Any]:
        require(parts.shape[-1] == 2, "a complex array needs two parts")
        return parts[..., 0] + 1j * parts[..., 1]

    forms = {"real": array(np.float64, rank), "complex": through(array(np.float64, rank + 1), parted, joined)}
    return choice(forms, lambda values: "complex" if np.iscomplexobj(values) else "real")


BYTES = through(array(np.uint8, 1), lambda content: np.frombuffer(content, np.uint8), np.ndarray.tobytes)


def named_arrays(prefix: str) -> Form:
    """An array for each weight, under the weight's own name, so that any safetensors reader can find it."""

    def write(weights: Mapping[str, NDArray[Any]], store: Store) -> list[str]:
        store.arrays |= {prefix + name: np.asarray(value, order="C") for name, value in weights.items()}
        return list(weights)

    def read(data: Any, store: Store) -> dict[str, NDArray[Any]]:
        names = many(WEIGHT_NAME).read(data, store)
        require(all(prefix + name in store.arrays for name in names), "an array is missing")
        return {name: store.arrays[prefix + name] for name in names}

    return Form(write, read)


def slots_of_arrays(prefix: str) -> Form:
    """Several tables of `named_arrays`, each under its slot's name."""

    def read(data: Any, store: Store) -> dict[str, Any]:
        slots = table(NAME, many(WEIGHT_NAME)).read(data, store)
        return {slot: named_arrays(f"{prefix}{slot}/").read(data[slot], store) for slot in slots}

    return Form(
        lambda slots, store: {k: named_arrays(f"{prefix}{k}/").write(x, store) for k, x in slots.items()},
        read,
    )


# Formats


class Format(NamedTuple):
    """The fields of each record, and for each union the records that it may hold."""

    records: Mapping[str, Mapping[str, Form]]
    unions: Mapping[str, tuple[str, ...]]

    def extended(
        self, records: Mapping[str, Mapping[str, Form | None]], unions: Mapping[str, tuple[str, ...]]
    ) -> "Format":
        """The next format, from its new records, fields and members. A field that is None is dropped."""
        fields = {k: {**self.records.get(k, {}), **records.get(k, {})} for k in {**self.records, **records}}
        return Format(
            {k: {name: form for name, form in own.items() if form} for k, own in fields.items()},
            {k: (*self.unions.get(k, ()), *unions.get(k, ())) for k in {**self.unions, **unions}},
        )

    def parts(
        self, makers: Mapping[str, Callable[..., Any]], views: Mapping[str, Callable[[Any], Any]]
    ) -> dict[str, Form]:
        """Each record is read by its maker, or else as a dict, and written from its view, or else itself."""
        parts = {name: record(makers.get(name, dict), fields) for name, fields in self.records.items()}
        parts |= {name: through(parts[name], view, lambda made: made) for name, view in views.items()}
        return parts | {name: either(*members) for name, members in self.unions.items()}

    def read(self, description: Any, arrays: dict[str, NDArray[Any]]) -> Any:
        """A checkpoint as plain data. Raises `Damaged`, with the place, if it is not of this format."""
        return part("Checkpoint").read(description, Store(self.parts({}, {}), arrays=arrays))
