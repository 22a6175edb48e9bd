"""The one checker: from raw columns to `Samples` that a model can take, or a `SampleError`.

It serves every format and every caller, for models with and without sets.
"""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from emlpc.ir.sets import End, Listed, Neighbours, Plain
from emlpc.ir.signature import END_ROLES
from emlpc.samples.axes import is_reordered
from emlpc.samples.columns import Samples, offsets_of
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.labels import MISSING, SYMBOLS, are_chemical, as_text, label_indices
from emlpc.samples.membership import first_stranger
from emlpc.samples.ports import Port

Array = np.ndarray

EDGE_ENDS: tuple[End, End] = "source", "target"
LARGEST = np.float64(1e150)  # so that squares are finite
_EDGES_HINT = "give an integer array (edges, 2) of each edge's source and target"


def cell_inputs(interface: Interface) -> list[str]:
    """The inputs that are the cell of some `neighbours`."""
    return [one.cell for one in interface.sets.values() if isinstance(one, Neighbours) and one.cell]


def default_of(interface: Interface, name: str) -> tuple[float, ...] | None:
    """An input's value where the data has none. Data without a cell is not periodic."""
    port = interface.inputs[name]
    if port.default is None and name in cell_inputs(interface):
        return (0.0,) * port.size
    return port.default


def checked_inputs(
    interface: Interface,
    size: int,
    given: Mapping[str, Array],
    counts: Mapping[str, Array],
    timed: bool = False,
) -> Samples:
    """The inputs and the listed edges of `size` samples. With `timed`, each input has an axis of times.

    A given column's first axis is the samples, or its set's elements, of which each sample has `counts`.
    """
    offsets = {}
    for name, one in interface.sets.items():
        if isinstance(one, Listed) and name not in given:
            raise SampleError(f"it has no `{name}`", _EDGES_HINT, 0)
        if isinstance(one, Plain | Listed):
            if name not in counts:
                raise SampleError(f"nothing says how many elements `{name}` has", f"give `{name}_count`", 0)
            offsets[name] = offsets_of(counts[name])
            if name in interface.nonempty and not counts[name].all():
                problem = f"`{name}` is empty, so the mean of its points, which an output needs, has no place"
                raise SampleError(problem, "", int(counts[name].argmin()))

    samples = Samples(size, {}, {}, offsets)
    ports = interface.inputs
    columns = {
        k: checked_column(samples, k, port, given[k], timed) for k, port in ports.items() if k in given
    }
    times = {name: values.shape[1] for name, values in columns.items()} if timed else {}
    if len(set(times.values())) > 1:
        raise SampleError(
            f"the numbers of times differ: {', '.join(f'`{k}` has {n}' for k, n in times.items())}"
        )
    for name, port in ports.items():
        if name not in columns:
            if (default := default_of(interface, name)) is None:
                raise SampleError(f"it has no `{name}`", "", 0)
            shape = samples.rows(port.per), *[max(times.values(), default=1)] * timed, port.size
            columns[name] = np.broadcast_to(np.array(default, np.int32 if port.labels else float), shape)

    samples = Samples(
        size, {k: columns[k] for k in ports}, {k: port.per for k, port in ports.items()}, offsets
    )
    for name, port in ports.items():
        if port.untrained:
            require_trained(samples, name, port)
    for name, one in interface.sets.items():
        if isinstance(one, Listed):
            ends = _listed_ends(samples, name, one, given[name])
            samples = samples.with_columns(ends, dict.fromkeys(ends, name))
    return samples


def checked_column(
    samples: Samples, name: str, port: Port, values: Array, timed: bool = False, gaps: bool = False
) -> Array:
    """A value as (rows, size), or as (rows, times, size): floats, or the indices of the port's labels.

    With `gaps` an entry may be missing, which is NaN, and so indices are floats too.
    """
    is_real_link = port.links and values.dtype.kind in "biuf" and 2 * prod(values.shape[1:]) == port.size
    if port.is_complex and (values.dtype.kind == "c" or is_real_link):
        values = np.stack([values.real, values.imag], -1)
    if values.dtype.kind not in ("biufUS" if port.labels else "biuf") and values.size:
        kind = {"c": "complex numbers", "U": "text", "S": "text"}.get(values.dtype.kind, values.dtype.name)
        hint = "give its real and imaginary parts, interleaved" if values.dtype.kind == "c" else ""
        raise SampleError(
            f"`{name}` holds {kind}, not {'labels' if port.labels else 'real numbers'}", hint, 0
        )
    values = _shaped(samples, name, port, values, timed)
    if port.labels:
        return _indices(samples, name, port, values, gaps)
    values = values if values.dtype.kind == "f" and values.itemsize <= 8 else values.astype(np.float64)
    if values.size and not -LARGEST <= values.min() <= values.max() <= LARGEST:  # NaN fails this too
        wrong = np.abs(values) > LARGEST if gaps else ~(np.abs(values) <= LARGEST)
        if wrong.any():
            value = values[wrong][0]
            problem = (
                f"{value:g}, which is too large" if np.isfinite(value) else f"{value:g}, which is not finite"
            )
            problem = "missing, or is not finite" if np.isnan(value) else problem
            raise bad_entry(samples, name, port, wrong, f"`{name}` is {problem}")
    if port.links and (stranger := first_stranger(port.links, values)):
        wrong = np.zeros(values.shape, bool)
        wrong.flat[stranger[0] * port.links.columns] = True
        hint = (
            f"a link is a {port.links.size}×{port.links.size} matrix, given row by row after all other axes"
        )
        problem = f"`{name}` has a matrix that is not in {port.links.name} ({stranger[1]})"
        raise bad_entry(samples, name, port, wrong, problem, hint)
    return values


def bad_entry(
    samples: Samples, name: str, port: Port, wrong: Array, problem: str, hint: str = ""
) -> SampleError:
    """The error for the first entry of a column that is `wrong`."""
    row, *time, entry = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
    index, element = samples.locate(row, port.per)
    place = "".join(f" at time {t}" for t in time) if element is None else f" at element {element}"
    return SampleError(problem + place, hint, index, element, name, entry)


def _shaped(samples: Samples, name: str, port: Port, values: Array, timed: bool) -> Array:
    rows, inner = len(values), values.shape[1:]
    times = (1,) * timed
    if timed and inner and inner[0] and prod(inner) != port.size:
        times, inner = inner[:1], inner[1:]
    if not rows or (prod(inner) == port.size and not is_reordered(inner, port.axes)):
        return values.reshape(rows, *times, port.size)

    index = samples.locate(0, port.per)[0]
    shape = (int(samples.counts(port.per)[index]), *inner) if port.per else values.shape[1:]
    if prod(inner) == port.size:
        problem = f"`{name}` has the shape {shape}, but the axes of `{port.rep}` are {port.axes}"
        hint = (
            "put them in that order with `numpy.moveaxis`, or write the rep's factors in the array's order; "
            f"if the numbers are in order already, reshape the array to (..., {port.size})"
        )
        raise SampleError(f"{problem}, in another order", hint, index)
    wanted = f"({port.per}, {port.size})" if port.per else f"({'times, ' * timed}{port.size},)"
    has_times = not timed and not samples.offsets and inner and prod(inner[1:]) == port.size
    hint = "if the array's second axis is time, pass `--ode DT`" if has_times else ""
    raise SampleError(
        f"`{name}` is `{port.rep}`, of the shape {wanted}, but has the shape {shape}", hint, index
    )


def _indices(samples: Samples, name: str, port: Port, values: Array, gaps: bool) -> Array:
    assert port.labels
    chemical = are_chemical(name, port.labels)
    indices = label_indices(values, port.labels, chemical)
    wrong = (indices < 0) & (indices != MISSING) if gaps else indices < 0
    if not wrong.any():
        return np.where(indices == MISSING, np.nan, indices) if gaps else indices
    if indices[wrong][0] == MISSING:
        raise bad_entry(samples, name, port, wrong, f"`{name}` is missing")
    label = values[wrong][0].item()
    if chemical and isinstance(label, int) and 0 < label < len(SYMBOLS) and isinstance(port.labels[0], str):
        label = SYMBOLS[label]
    problem = f"`{name}` has the unknown label {as_text(label)[:40]!r}"
    raise bad_entry(samples, name, port, wrong, problem, f"it takes {_listed(port.labels)}")


def require_trained(samples: Samples, name: str, port: Port) -> None:
    labels, indices = port.labels or (), samples.columns[name]
    wrong = np.array([label in port.untrained for label in labels])[indices]
    if wrong.any():
        problem = f"the model was not trained on the label {labels[indices[wrong][0]]!r}, which `{name}` has"
        trained = _listed([label for label in labels if label not in port.untrained])
        hint = f"it was trained on {trained}; to add another, train from this checkpoint on data that has it"
        raise bad_entry(samples, name, port, wrong, problem, hint)


def _listed(labels: Sequence[str | int]) -> str:
    return ", ".join(map(str, labels[:20])) + (", ..." if len(labels) > 20 else "")


def _listed_ends(samples: Samples, name: str, edges: Listed, given: Array) -> dict[str, Array]:
    given = given.reshape(0, 2).astype(int) if not given.size else given
    if given.dtype.kind not in "iuf":
        raise SampleError(f"`{name}` is not an array of numbers", _EDGES_HINT, 0)
    if given.shape[1:] != (2,):
        index = samples.locate(0, name)[0]
        shape = int(samples.counts(name)[index]), *given.shape[1:]
        hint = "transpose it" if len(shape) == 2 and shape[0] == 2 else _EDGES_HINT
        raise SampleError(f"`{name}` has the shape {shape}", hint, index)
    ends = {}
    for end, column in zip(EDGE_ENDS, given.T, strict=True):
        elements = getattr(edges, end)
        counts = samples.spread(samples.counts(elements), name)
        wrong = ~((column >= 0) & (column < counts) & (column == np.floor(column)))
        if wrong.any():
            row = int(wrong.argmax())
            index, edge = samples.locate(row, name)
            problem = f"edge {edge} of `{name}` has the {end} {column[row]:g}"
            raise SampleError(
                f"{problem}, but `{elements}` has {counts[row]} elements", "they count from 0", index
            )
        ends[END_ROLES[end].of(name)] = column.astype(np.int32)
    return ends
