"""Checking one sample against a model's interface, and finding its edges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np

from emlpc.ir.sets import Label, Lattice, Listed, Nearest, Neighbours, Pairs, Plain, Set
from emlpc.samples.edges import MOST_EDGES, EdgeList, nearest, neighbours, pairs
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.ports import Port
from emlpc.samples.structures import as_dict

Array = np.ndarray


class Sample(NamedTuple):
    """Each input as (rows, size), in float64 or as label indices; each set's size; and the edges."""

    inputs: Mapping[str, Array]
    counts: Mapping[str, int]
    edges: Mapping[str, EdgeList]


# From a set, the positions, the cell's vectors and the limit, to the set's edges.
Search: TypeAlias = Callable[[Neighbours, Array, Array | None, int], EdgeList]


def search_afresh(definition: Neighbours, position: Array, cell: Array | None, limit: int) -> EdgeList:
    return neighbours(position, definition.cutoff, cell, limit)


def prepare_all(interface: Interface, samples: Iterable[Any], limit: int = MOST_EDGES) -> list[Sample]:
    if isinstance(samples, Mapping) or hasattr(samples, "get_chemical_symbols"):
        raise SampleError("this is one sample, where a list of them is wanted", "write `[sample]`")
    prepared = []
    for index, sample in enumerate(samples):
        try:
            prepared.append(sample if isinstance(sample, Sample) else prepare(interface, sample, limit))
        except SampleError as error:
            raise SampleError(error.problem, error.hint, index) from None
    return prepared


def prepare(
    interface: Interface, sample: Any, limit: int = MOST_EDGES, search: Search = search_afresh
) -> Sample:
    """`sample` is a dict or an `ase.Atoms`. `limit` bounds the edges of each computed set."""
    sample = as_dict(sample, interface)
    if not isinstance(sample, Mapping):
        raise SampleError(f"a sample is a dict or an `ase.Atoms`, not {type(sample).__name__}")
    inputs = {}
    for name, port in interface.inputs.items():
        if name in sample:
            inputs[name] = rows_of(name, port, sample[name], port.labels)
        elif port.default is None:
            raise SampleError(f"it has no `{name}`", f"its keys are {', '.join(map(str, sample)) or 'none'}")

    def add_defaults(per: str | None, rows: int) -> None:
        for name, port in interface.inputs.items():
            if port.per == per and name not in inputs:
                inputs[name] = np.tile(np.array(port.default, np.int32 if port.labels else float), (rows, 1))

    add_defaults(None, 1)
    counts: dict[str, int] = {}
    edges: dict[str, EdgeList] = {}
    for name, definition in interface.sets.items():
        own = {key: len(rows) for key, rows in inputs.items() if interface.inputs[key].per == name}
        if isinstance(definition, Plain):
            counts[name] = _count(name, own, sample.get(f"{name}_count"))
        else:
            edges[name] = _edges(name, definition, sample, inputs, counts, limit, search)
            counts[name] = _count(name, {name: len(edges[name].source)} | own, None)
        add_defaults(name, counts[name])
        if not counts[name] and name in interface.nonempty:
            raise SampleError(
                f"`{name}` is empty, so the mean of its points, which an output needs, has no place"
            )

    return Sample(inputs, counts, edges)


def rows_of(name: str, port: Port, value: Any, labels: Sequence[Label] | None, finite: bool = True) -> Array:
    """A sample's value as (rows, size): real numbers, or with `labels` their indices."""
    try:
        array = np.asarray(value)
        if labels is None and array.dtype.kind != "c":
            array = array.astype(float)
    except (TypeError, ValueError):
        raise SampleError(f"`{name}` is not an array of {'labels' if labels else 'numbers'}") from None
    if array.dtype.kind == "c":
        raise SampleError(f"`{name}` is complex", "give its real and imaginary parts, interleaved")
    rows = len(array) if port.per and array.ndim else 1
    if array.size != rows * port.size or (port.per and not array.ndim):
        wanted = f"({port.per}, {port.size})" if port.per else f"({port.size},)"
        raise SampleError(f"`{name}` is `{port.rep}`, of the shape {wanted}, but has the shape {array.shape}")
    array = array.reshape(rows, port.size)
    if labels:
        return _indices(name, port, array, labels)
    if finite and not np.isfinite(array).all():
        raise SampleError(f"`{name}` is not finite{_at(port, ~np.isfinite(array))}")
    return array


def _at(port: Port, wrong: Array) -> str:
    return f" at element {np.argwhere(wrong)[0, 0]}" if port.per else ""


def _indices(name: str, port: Port, array: Array, labels: Sequence[Label]) -> Array:
    """Labels are matched as text, so that 6, 6.0 and "6" are one label."""
    if array.dtype.kind in "fb" and np.isfinite(array).all() and (array == array.astype(int)).all():
        array = array.astype(int)
    # A structure has few kinds of atom, and whole numbers sort many times faster than text.
    values = array if array.dtype.kind in "iu" else array.astype(str, copy=False)
    kinds = np.unique(values)
    numbers = {str(label): k for k, label in enumerate(labels)}
    found = np.array([numbers.get(str(kind), -1) for kind in kinds], np.int32)[np.searchsorted(kinds, values)]
    if (found < 0).any():
        unknown = str(array[found < 0].astype(str)[0])
        known = ", ".join(map(str, labels[:20])) + (", ..." if len(labels) > 20 else "")
        raise SampleError(
            f"`{name}` has the unknown label {unknown!r}{_at(port, found < 0)}", f"it takes {known}"
        )
    return found


def _count(name: str, lengths: dict[str, int], stated: Any) -> int:
    """The size of a set, on which all that is per it must agree."""
    if stated is not None:
        number = np.ravel(stated)
        if number.size != 1 or number.dtype.kind not in "iuf" or not number[0] >= 0 or number[0] % 1:
            raise SampleError(f"`{name}_count` is not a whole number of elements")
        lengths = lengths | {f"{name}_count": int(number[0])}
    if not lengths:
        raise SampleError(f"nothing says how many elements `{name}` has", f"give `{name}_count`")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{count} by `{key}`" for key, count in lengths.items())
        raise SampleError(f"`{name}` has different numbers of elements: {found}")
    return next(iter(lengths.values()))


def _edges(
    name: str,
    definition: Set,
    sample: Mapping[str, Any],
    inputs: Mapping[str, Array],
    counts: Mapping[str, int],
    limit: int,
    search: Search,
) -> EdgeList:
    match definition:
        case Listed():
            return _listed(name, definition, sample.get(name), counts)
        case Pairs(elements, loops):
            return pairs(counts[elements], loops, limit)
        case Nearest(_, position, k):
            return nearest(inputs[position], k, limit)
        case Neighbours(_, position, _, cell):
            vectors = None if cell is None else inputs[cell].reshape(-1, inputs[position].shape[1])
            return search(definition, inputs[position], vectors, limit)
        case Plain() | Lattice():
            raise AssertionError(f"{definition} has no edges")
    assert_never(definition)


def _listed(name: str, definition: Listed, value: Any, counts: Mapping[str, int]) -> EdgeList:
    hint = "give an integer array (edges, 2) of each edge's source and target"
    if value is None:
        raise SampleError(f"it has no `{name}`", hint)
    try:
        ends = np.asarray(value, float)
    except (TypeError, ValueError):
        raise SampleError(f"`{name}` is not an array of numbers", hint) from None
    ends = ends.reshape(0, 2) if ends.size == 0 else ends
    if ends.ndim != 2 or ends.shape[1] != 2:
        transposed = ends.ndim == 2 and len(ends) == 2
        raise SampleError(f"`{name}` has the shape {ends.shape}", "transpose it" if transposed else hint)
    for column, end, elements in (0, "source", definition.source), (1, "target", definition.target):
        index = ends[:, column]
        wrong = ~((index >= 0) & (index < counts[elements]) & (index == np.floor(index)))
        if wrong.any():
            edge = wrong.argmax()
            problem = f"edge {edge} of `{name}` has the {end} {index[edge]:g}"
            raise SampleError(
                f"{problem}, but `{elements}` has {counts[elements]} elements", "they count from 0"
            )
    return EdgeList(*ends.astype(int).T)
