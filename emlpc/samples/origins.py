"""Moving far points near the origin in float64, so that rounding them loses no digit of their differences.

A model of `Point`s is proved equivariant under one shift for each kind of fibre, so a sample may be moved
first, and its point outputs moved back. Fibres of one size get the same shift, which is a special case.
"""

from collections.abc import Mapping

import numpy as np

from emlpc.ir.sets import Nearest, Neighbours
from emlpc.ir.signature import Role
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

Array = np.ndarray
Origins = Mapping[int, Array]  # for each size of fibre, (samples, that size); empty if no sample is far

_FAR = 4  # times a sample's spread, so one that stays where it is loses two or three bits at most
_FAR_CELLS = 8  # from the origin, beyond which an atom is moved to its image in the first cell


def origins_of(interface: Interface, samples: Samples) -> Origins:
    """Find each sample's place, or 0 if that is near. Only each input's first and last point count."""
    probes: dict[int, list[Array]] = {}
    for name, port in interface.inputs.items():
        if not port.points or not samples.rows(port.per):
            continue
        rows = _by_cell(port, samples.columns[name])
        first, last = rows[:, 0], rows[:, -1]
        if port.per:
            starts = samples.offsets[port.per]
            first, last = first.take(starts[:-1], 0, mode="clip"), last.take(starts[1:] - 1, 0, mode="clip")
            empty = starts[:-1] == starts[1:]
            first[empty] = last[empty] = np.nan
        for size, places in port.points:
            probes.setdefault(size, []).extend([first[:, places[:size]], last[:, places[-size:]]])
    origins = {}
    for size, points in probes.items():
        low, high = np.fmin.reduce(points, dtype=np.float64), np.fmax.reduce(points, dtype=np.float64)
        far = np.abs(low).max(1) > _FAR * (high - low).max(1)
        if far.any():
            origins[size] = np.where(far[:, None], (low + high) / 2, 0)
    return origins


def shift_of(port: Port, samples: Samples, origins: Origins) -> Array | None:
    """(rows, size): how far the origins move each row of a port. None if they do not move it."""
    if not any(size in origins for size, _ in port.points):
        return None
    shift = np.zeros((samples.size, sum(len(places) for _, places in port.points)))
    for size, places in port.points:
        if size in origins:
            shift[:, places] = np.tile(origins[size], len(places) // size)
    return samples.spread(np.tile(shift, port.size // shift.shape[1]), port.per)


def moved(ports: Mapping[str, Port], samples: Samples, origins: Origins, sign: int) -> Samples:
    """The samples with their origins added to the columns of these ports, or for the sign −1 taken out."""
    columns = {}
    for name, port in ports.items() if origins else ():
        if name in samples.columns and (shift := shift_of(port, samples, origins)) is not None:
            values = samples.columns[name]
            columns[name] = values + sign * (shift[:, None] if values.ndim > 2 else shift)
    return samples.with_columns(columns) if columns else samples


def centred(interface: Interface, samples: Samples) -> tuple[Samples, Origins]:
    """The samples with their point inputs, and any data of point outputs, near the origin."""
    origins = origins_of(interface, samples)
    samples = moved({**interface.inputs, **interface.outputs}, samples, origins, -1)
    return _wrapped(interface, samples), origins


def _by_cell(port: Port, values: Array) -> Array:
    """(rows, times and cells, the rep's size)."""
    return values.reshape(len(values), -1, sum(len(places) for _, places in port.points))


def _wrapped(interface: Interface, samples: Samples) -> Samples:
    """Move atoms that have diffused far by whole lattice vectors, which their edges' shifts make up for.

    That is done only where nothing but the offsets of one periodic search can read the positions.
    """
    searches = {name: one for name, one in interface.sets.items() if isinstance(one, Neighbours | Nearest)}
    if len(searches) != 1:
        return samples
    [(name, search)] = searches.items()
    points = [key for key, port in interface.inputs.items() if port.points]
    if not isinstance(search, Neighbours) or not search.cell or points != [search.position]:
        return samples
    shifts, position = samples.columns[Role.SHIFT.of(name)], samples.columns[search.position]
    if any(port.points or port.per == name for port in interface.outputs.values()) or not len(shifts):
        return samples
    cells = samples.columns[search.cell]
    widths = np.abs(cells).max(1)
    if np.abs(position).max() <= _FAR_CELLS * widths.min(initial=np.inf, where=widths > 0):
        return samples

    cells = cells.reshape(samples.size, -1, position.shape[1]).astype(np.float64)
    images = np.einsum("ax,axk->ak", position, samples.spread(np.linalg.pinv(cells), search.elements)).round()
    images[np.abs(images) <= _FAR_CELLS] = 0
    position = position - np.einsum("ak,akx->ax", images, samples.spread(cells, search.elements))
    starts = samples.spread(samples.offsets[search.elements][:-1], name)
    source, target = (images[starts + samples.columns[end.of(name)]] for end in (Role.SOURCE, Role.TARGET))
    return samples.with_columns({search.position: position, Role.SHIFT.of(name): shifts + source - target})
