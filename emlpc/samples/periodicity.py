"""Along which vectors a sample repeats, and refusing one for a model that would not see its images.

Such a model's result would depend on which image of each atom the data happens to list. A molecule in a wide
box is let through: no image is in its reach.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from emlpc.ir.sets import Nearest, Neighbours
from emlpc.samples.checking import cell_inputs
from emlpc.samples.columns import Samples
from emlpc.samples.edges import MOST_EDGES, pairs_within
from emlpc.samples.interface import Interface, SampleError

Array = np.ndarray

PBC = "pbc"
_TRUTHS = dict.fromkeys(["t", "true", "1", "1.0", "p", "pp", "yes"], True)
BOUNDARIES = _TRUTHS | dict.fromkeys(["f", "false", "0", "0.0", "ff", "no"], False)

_APART = 1.5  # times the longest link that holds a molecule together, beyond which an image is another one
_READERS = {Neighbours: "`neighbours` without a cell", Nearest: "`nearest`"}
_HINT = (
    "declare `input cell: 3*V`, pass it to `neighbours`, and read positions by its `offsets`; "
    'or, for a molecule, set `pbc="F F F"`'
)


def parsed_pbc(text: str, vectors: int = 3) -> Array:
    """Parse text such as `T T F`, `[1, 1, 0]` or `true` into a flag for each cell vector."""
    words = list(text.lower()) if re.fullmatch("[TFtf01]{3}", text) else re.findall(r"[\w.]+", text.lower())
    if len(words) not in (1, vectors) or not BOUNDARIES.keys() >= set(words):
        raise SampleError(f'`pbc` is `{text[:40]}`, and not like `pbc="{" ".join("TTF"[:vectors])}"`')
    return np.resize([BOUNDARIES[word] for word in words], vectors)


def reads_pbc(interface: Interface) -> bool:
    return bool(cell_inputs(interface)) and PBC not in (*interface.inputs, *interface.outputs)


def with_pbc(interface: Interface, samples: Samples, given: Mapping[str, Array]) -> Samples:
    """Put zeros in the cells where the data's own `pbc` is false. A structure's cell has them already."""
    if PBC not in given or not reads_pbc(interface):
        return samples
    rows = given[PBC].astype(str).reshape(samples.size, -1)
    spellings, firsts, kinds = np.unique(rows, return_index=True, return_inverse=True, axis=0)
    for search in [one for one in interface.sets.values() if isinstance(one, Neighbours) and one.cell]:
        name, flags = search.cell or "", []
        cells = samples.columns[name].reshape(samples.size, -1, interface.inputs[search.position].size)
        for words, first in zip(spellings, firsts, strict=True):
            try:
                flags.append(parsed_pbc(" ".join(words), cells.shape[1]))
            except SampleError as error:
                raise error.at(int(first)) from None
        pbc = np.array(flags)[kinds.ravel()]
        require_vectors(cells, pbc)
        samples = samples.with_columns({name: (cells * pbc[:, :, None]).reshape(samples.size, -1)})
    return samples


def require_vectors(cells: Array, pbc: Array) -> None:
    for sample, axis in np.argwhere(pbc & ~cells.any(2)):
        problem = f"its `pbc` says that it repeats along cell vector {axis}, but it has no such vector"
        raise SampleError(
            problem, 'give its cell, in XYZ as `Lattice="..."`, or make `pbc` false', int(sample)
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


def _blind_readers(interface: Interface) -> Iterator[tuple[str, Neighbours | Nearest | None]]:
    """The positions that are read without a cell, each with the search that does so, if any does."""
    places = [
        k for k, port in interface.inputs.items() if port.per and (port.points or k.lower() == "position")
    ]
    searches = [one for one in interface.sets.values() if isinstance(one, Neighbours | Nearest)]
    yield from ((x.position, x) for x in searches if x.position in places and not getattr(x, "cell", None))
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
