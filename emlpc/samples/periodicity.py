"""Refusing a periodic structure for a model that would not see its images.

Such a model's result would depend on which image of each atom the data happens to list. A molecule in a wide
box is let through: no image is in its reach.
"""

from collections.abc import Iterator

import numpy as np

from emlpc.ir.sets import Nearest, Neighbours
from emlpc.samples.checking import cell_inputs
from emlpc.samples.columns import Samples
from emlpc.samples.edges import MOST_EDGES, pairs_within
from emlpc.samples.interface import Interface, SampleError

Array = np.ndarray

_APART = 1.5  # times the longest link that holds a molecule together, beyond which an image is another one
_READERS = {Neighbours: "`neighbours` without a cell", Nearest: "`nearest`"}
_HINT = (
    "declare `input cell: 3*V`, pass it to `neighbours`, and read positions by its `offsets`; "
    'or, for a molecule, set `pbc="F F F"`'
)


def require_images_seen(
    interface: Interface, samples: Samples, boxes: Array | None, pbc: Array | None
) -> None:
    """`boxes` and `pbc` are those of structures. Other data is periodic if it gives the model a cell."""
    searches = [one for one in interface.sets.values() if isinstance(one, Neighbours)]
    for position, search in _blind_readers(interface):
        port = interface.inputs[position]
        given = [one.cell for one in searches if one.cell and one.position == position]
        if given:
            cells = samples.columns[given[0]].reshape(samples.size, -1, port.size)
            if default := interface.inputs[given[0]].default:  # the source's, and not the data's
                cells = cells * (samples.columns[given[0]] != default).any(1)[:, None, None]
        elif boxes is not None and pbc is not None and port.size == 3 and pbc.any():
            cells = boxes * pbc[:, :, None]
        else:
            continue
        for k in np.flatnonzero(cells.any((1, 2)) & (samples.counts(port.per) > 0)).tolist():
            if _reaches_an_image(samples.part(k, k + 1).columns[position], cells[k], search):
                reader = _READERS.get(type(search), "a model without a cell")
                raise SampleError(f"it is periodic, but {reader} sees no image of an atom", _HINT, k)


def _has_cell(one: object) -> bool:
    return isinstance(one, Neighbours) and one.cell is not None


def _blind_readers(interface: Interface) -> Iterator[tuple[str, Neighbours | Nearest | None]]:
    """The positions that are read without a cell, each with the search that does so, if any does."""
    places = [
        k for k, port in interface.inputs.items() if port.per and (port.points or k.lower() == "position")
    ]
    searches = [one for one in interface.sets.values() if isinstance(one, Neighbours | Nearest)]
    yield from ((one.position, one) for one in searches if one.position in places and not _has_cell(one))
    if not searches and not cell_inputs(interface) and "cell" not in map(str.lower, interface.inputs):
        yield from ((name, None) for name in places if name.lower() in ("position", "positions", "pos"))


def _reaches_an_image(position: Array, cell: Array, search: Neighbours | Nearest | None) -> bool:
    dual = np.linalg.pinv(cell[cell.any(1)])  # each column is normal to a face, and 1/height long
    gap = ((1 - np.ptp(position @ dual, axis=0)) / np.linalg.norm(dual, axis=0)).min()
    extent = _APART * np.linalg.norm(np.ptp(position, axis=0))
    if gap > (search.cutoff if isinstance(search, Neighbours) else extent):
        return False
    reach = search.cutoff if isinstance(search, Neighbours) else _reach(position, search)
    return reach > 0 and bool(pairs_within(position, reach, cell, MOST_EDGES, both_ways=False)[2].any())


def _reach(position: Array, search: Nearest | None) -> float:
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial import KDTree

    if search is None:
        return _APART * float(linkage(position, "single")[-1, 2])
    return float(KDTree(position).query(position, [min(search.k + 1, len(position))])[0].max())
