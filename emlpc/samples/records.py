"""From a dict or an `ase.Atoms` for each sample to raw columns. ASE itself is never imported.

Nothing is judged here but that each value is an array, and that those per one set have the same length.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from emlpc.samples.interface import SampleError

Array = np.ndarray

# What else a key is called: by other programs, or by ASE once it has read a file's column.
_OTHER_NAMES = {
    "forces": ("force",),
    "force": ("forces",),
    "charge": ("charges", "initial_charges"),
    "charges": ("charge", "initial_charges"),
    "magmom": ("magmoms", "initial_magmoms"),
    "magmoms": ("initial_magmoms",),
    "z": ("numbers",),
    "pos": ("positions",),
    "position": ("positions",),
}


def is_structure(sample: Any) -> bool:
    return hasattr(sample, "get_chemical_symbols")


def same_key(key: str, name: Any) -> bool:
    """Whether the data's value of this name serves for the key."""
    name = str(name).casefold()
    return name == key.casefold() or name in _OTHER_NAMES.get(key.casefold(), ())


def is_initial(key: str, name: Any) -> bool:
    """Whether the name is that of ASE's initial values for the key. They serve only an input per atom."""
    return str(name).casefold().startswith("initial_") and not key.casefold().startswith("initial_")


def matching(key: str, names: Iterable[Any], taken: Collection[str] = ()) -> list[Any]:
    """The names that serve for a key: itself, or else those in another case, or else its other names.

    A name that is `taken`, as that of another input is, serves for no key but itself.
    """
    found = [name for name in names if name == key or (name not in taken and same_key(key, name))]
    in_any_case = [name for name in found if str(name).casefold() == key.casefold()]
    return [name for name in found if name == key] or in_any_case or found


class Record:
    """One sample's values by key: a dict's, or a structure's own, its arrays, its info and its results.

    A structure's `box` has all three cell vectors, whether or not it repeats along them.
    """

    def __init__(self, sample: Any, with_results: bool = True, taken: Collection[str] = ()) -> None:
        self.atoms = sample if is_structure(sample) else None
        self.results: Mapping[str, Any] = {}
        self._taken = taken
        self.box: Array | None = None if self.atoms is None else sample.cell.array
        self.pbc: Array | None = None if self.atoms is None else sample.pbc
        if self.atoms is not None:
            self.results = getattr(sample.calc, "results", {}) if with_results else {}
            self._tables = [sample.arrays, sample.info, self.results]
        elif isinstance(sample, Mapping):
            self._tables = [sample]
        else:
            raise SampleError(f"a sample is a dict or an `ase.Atoms`, not {type(sample).__name__}")

    def names(self) -> list[str]:
        names = [str(name) for table in self._tables for name in table]
        if self.atoms is None:
            return names
        return ["species", "position", "cell", *(k for k in names if k not in ("numbers", "positions"))]

    def find(self, key: str, size: int = 0, per: bool = False) -> tuple[str, Any] | None:
        """The name and the value that serve for a key, of `size` numbers for the sample or `per` element."""
        if self.atoms is None:
            if key in self._tables[0]:
                return None if self._tables[0][key] is None else (key, self._tables[0][key])
        elif key.casefold() == "species":
            return "species", self.atoms.numbers
        elif key.casefold() == "position":
            return "position", self.atoms.positions
        elif key.casefold() == "cell":
            return "cell", self.atoms.cell.array * self.atoms.pbc[:, None]
        found = [(table, name) for table in self._tables for name in table if same_key(key, name)]
        found = [(table, name) for table, name in found if per or not is_initial(key, name)]
        if len(found) > 1 and self.atoms is not None:
            # One name may serve twice, as `charge` does for a molecule and for each of its atoms.
            size *= len(self.atoms) if per else 1
            found = [pair for pair in found if getattr(pair[0][pair[1]], "size", 1) == size] or found
        best = matching(key, [name for _, name in found], self._taken)
        found = [(table, name) for table, name in found if name in best and table[name] is not None]
        if not found:
            return None
        table, name = found[0]
        for other_table, other_name in found[1:]:
            if not np.array_equal(table[name], other_table[other_name]):
                problem = f"it has two different values for `{key}`, under `{name}` and `{other_name}`"
                raise SampleError(problem, "remove or rename one, or name it with `--columns`")
        if table is self.results:
            self._require_fresh(name)
        return str(name), table[name]

    def _require_fresh(self, name: str) -> None:
        """A calculator that several structures share holds the results of the last one only."""
        assert self.atoms is not None
        computed = getattr(self.atoms.calc, "atoms", None)
        for part in ("numbers", "positions", "cell", "pbc") if computed is not None else ():
            if not np.array_equal(getattr(computed, part)[:], getattr(self.atoms, part)[:], equal_nan=True):
                problem = f"its calculator's `{name}` is for a structure that differs in its {part}"
                raise SampleError(problem, "keep each structure's values in its `info` and `arrays`")


class RawSample(NamedTuple):
    """One sample: its values, the sizes that it states for sets, and a structure's box and periodicity.

    The samples of one run have the same `note`.
    """

    values: Mapping[str, Any]
    counts: Mapping[str, int]
    box: Array | None = None
    pbc: Array | None = None
    note: Hashable = None


class RawColumns(NamedTuple):
    """`size` samples from the number `first` on, whose values have the same names and inner shapes."""

    first: int
    size: int
    columns: Mapping[str, Array]
    counts: Mapping[str, Array]
    boxes: Array | None = None
    pbc: Array | None = None
    note: Hashable = None


def runs(
    items: Iterable[RawSample], per: Mapping[str, str | None], most_bytes: float = np.inf
) -> Iterator[RawColumns]:
    """Join the samples' values. `per` has each one's set. A `SampleError` of `items` gets its sample too."""
    waiting: list[RawSample] = []
    first, held, last = 0, 0, None
    try:
        for item in items:
            arrays = {name: as_array(name, value) for name, value in item.values.items()}
            item = RawSample(arrays, _counts(arrays, item.counts, per), *item[2:])
            shapes = [(k, x.shape[bool(per[k]) :], x.dtype.kind in "US") for k, x in arrays.items()]
            layout = shapes, list(item.counts), item.box is None, item.note
            if waiting and (layout != last or held > most_bytes):
                yield _joined(first, waiting, per)
                first, held, waiting = first + len(waiting), 0, []
            waiting.append(item)
            held, last = held + sum(x.nbytes for x in arrays.values()), layout
    except SampleError as error:
        raise error.at(first + len(waiting)) from None
    if waiting:
        yield _joined(first, waiting, per)


def as_array(name: str, value: Any) -> Array:
    """An array of numbers or of text. None stands for a missing entry, and so does a masked one."""
    if getattr(value, "mask", None) is not None and hasattr(value, "filled") and value.mask.any():
        value = np.where(value.mask, np.array(None), value.data)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise SampleError(f"`{name}` is not an array: its rows differ in length") from None
    if array.dtype != object:
        return array
    if all(entry is None or isinstance(entry, Number) for entry in array.flat):
        return array.astype(complex if any(isinstance(entry, complex) for entry in array.flat) else float)
    if not all(entry is None or isinstance(entry, Number | str) for entry in array.flat):
        raise SampleError(f"`{name}` is not an array of numbers or of labels")
    return array.astype(str)


def stated_count(name: str, value: Any) -> int:
    """The size of the set `name`, from a sample's value of `NAME_count`."""
    number = as_array(f"{name}_count", value).ravel()
    if number.size != 1 or number.dtype.kind not in "iuf" or not 0 <= number[0] < 2**31 or number[0] % 1:
        raise SampleError(f"`{name}_count` is not a whole number of elements")
    return int(number[0])


def _counts(
    arrays: Mapping[str, Array], stated: Mapping[str, int], per: Mapping[str, str | None]
) -> dict[str, int]:
    counts = dict(stated)
    for name, values in arrays.items():
        if not (elements := per[name]):
            continue
        if not values.ndim:
            raise SampleError(f"`{name}` is one value, but needs one for each element of `{elements}`")
        if counts.setdefault(elements, len(values)) != len(values):
            lengths = {k: len(x) for k, x in arrays.items() if per[k] == elements and x.ndim}
            lengths |= {f"{elements}_count": stated[elements]} if elements in stated else {}
            found = ", ".join(f"{count} by `{key}`" for key, count in lengths.items())
            hint = f"they lie along the first axis, and `{name}` has the shape {values.shape}"
            raise SampleError(f"`{elements}` has different numbers of elements: {found}", hint)
    return counts


def _joined(first: int, items: list[RawSample], per: Mapping[str, str | None]) -> RawColumns:
    one = items[0]
    columns = {
        name: (np.concatenate if per[name] else np.array)([item.values[name] for item in items])
        for name in one.values
    }
    counts = {name: np.array([item.counts[name] for item in items]) for name in one.counts}
    if one.box is None:
        return RawColumns(first, len(items), columns, counts, note=one.note)
    boxes, pbc = np.array([item.box for item in items]), np.array([item.pbc for item in items])
    return RawColumns(first, len(items), columns, counts, boxes, pbc, one.note)
