"""The neighbours of a structure that moves, without a search at each step.

A search lists the pairs within the cutoff and a skin. Each step then keeps those of them that are closer than
the cutoff, for as long as no other pair can have come that close. So the edges are always exact.
"""

import ctypes
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.program import source_of
from emlpc.ir.sets import Neighbours
from emlpc.native import toolchain
from emlpc.samples.edges import COINCIDENT, EdgeList, neighbours, pairs_within
from emlpc.samples.interface import SampleError

_SKIN = 0.1  # as a fraction of the cutoff
_FEW = 48  # elements of an open structure, up to which every pair is listed, once and for all
_ROUNDING = 1e-6  # of the cutoff, which is held back from the skin


class _Candidates(ctypes.Structure):
    """`struct candidates` of `skin.c`."""

    _fields_ = (
        ("elements", ctypes.c_ssize_t),
        ("vectors", ctypes.c_ssize_t),
        ("starts", ctypes.c_void_p),
        ("source", ctypes.c_void_p),
        ("images", ctypes.c_void_p),
    )


class Skins:
    """A `Search` for `prepare`. Its edges are int32, with shifts in `dtype`, until the next call."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._lists: dict[Neighbours, VerletList] = {}

    def __call__(self, definition: Neighbours, position: Array, cell: Array | None, limit: int) -> EdgeList:
        position = np.ascontiguousarray(position, np.float64)
        vectors = np.zeros((0, position.shape[1])) if cell is None else np.ascontiguousarray(cell, np.float64)
        held = self._lists.get(definition)
        try:
            if not (held and held.is_complete(position, vectors)):
                self._lists.pop(definition, held := None)
                held = self._lists[definition] = VerletList(
                    position, vectors, definition.cutoff, limit, self._dtype
                )
            edges = held.edges(position, vectors)
        except SampleError:
            edges = None
        if edges is None:  # the plain search names the fault, unless it lay only in the skin
            return neighbours(position, definition.cutoff, cell, limit)
        return edges if cell is not None else EdgeList(edges.source, edges.target, None)

    def __getstate__(self) -> dict[str, object]:
        return {"_dtype": self._dtype, "_lists": {}}


class VerletList:
    """The candidates of one search. `cell` has no rows if nothing repeats."""

    def __init__(self, position: Array, cell: Array, cutoff: float, limit: int, dtype: np.dtype) -> None:
        self._position, self._cell, self._cutoff = position.copy(), cell.copy(), cutoff
        self._library = _library(dtype)
        self._has_all = len(position) ** 2 <= min(_FEW**2, limit) and not cell.any()
        if self._has_all:
            ends = np.triu_indices(len(position), 1)
            found = *ends, np.zeros((len(ends[0]), len(cell)))
        else:
            found = pairs_within(position, (1 + _SKIN) * cutoff, cell, limit, both_ways=False)
        pairs = [np.ascontiguousarray(part, np.int32) for part in found]
        elements, count = len(position), 2 * len(pairs[0])
        self._arrays = (
            np.empty(elements + 1, np.intp),
            np.empty(count, np.int32),
            np.empty((count, len(cell)), np.int32),
        )
        self._list = ctypes.pointer(_Candidates(elements, len(cell), *_addresses(*self._arrays)))
        scratch = np.empty(elements, np.intp), np.empty(count, np.intp)
        self._library.list_both_ways(self._list, count // 2, *_addresses(*pairs, *scratch))
        self._edges = (
            np.empty(count, np.int32),
            np.empty(count, np.int32),
            np.empty((count, len(cell)), dtype),
        )
        self._now = position.copy(), cell.copy()
        distances = COINCIDENT * cutoff, cutoff
        self._selection = (
            self._list,
            position.shape[1],
            *_addresses(*self._now),
            *distances,
            *_addresses(*self._edges),
        )

    def is_complete(self, position: Array, cell: Array) -> bool:
        """Whether every pair that is not listed is still as far apart as the cutoff.

        If the cell has been deformed by F, and each element has also moved by u, then an offset r has become
        rF + u[source] − u[target]. That is at least |r| times F's least singular value, less 2 max |u|.
        """
        if position.shape != self._position.shape:
            return False
        carried, shrinking = self._position, 1.0
        if cell.tobytes() == self._cell.tobytes():
            if self._has_all:
                return True
        else:
            if not np.array_equal(cell.any(1), self._cell.any(1)):
                return False
            deformation = np.eye(position.shape[1]) + np.linalg.pinv(self._cell) @ (cell - self._cell)
            carried = carried @ deformation
            shrinking = np.linalg.svd(deformation, compute_uv=False).min()
        moves = position - carried
        furthest = np.sqrt(np.einsum("ax,ax->a", moves, moves).max(initial=0))
        return bool(2 * furthest <= (shrinking * (1 + _SKIN) - 1 - _ROUNDING) * self._cutoff)

    def edges(self, position: Array, cell: Array) -> EdgeList | None:
        """Return the edges, or None if two elements are at one place."""
        self._now[0][...], self._now[1][...] = position, cell
        count = self._library.select_edges(*self._selection)
        source, target, shift = self._edges
        return None if count < 0 else EdgeList(source[:count], target[:count], shift[:count])


def _addresses(*arrays: Array) -> list[int]:
    return [array.ctypes.data for array in arrays]


@cache
def _library(dtype: np.dtype) -> ctypes.CDLL:
    source = source_of("skin.c", "emlpc.native")
    real = "double" if dtype == np.float64 else "float"
    flags = (*toolchain.THOROUGHLY, "-funroll-loops", "-ffp-contract=off")
    library = toolchain.library([toolchain.Unit(f"typedef {real} real;\n{source}", flags)])
    address, count, number = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_double
    library.list_both_ways.argtypes = address, count, *[address] * 5
    library.list_both_ways.restype = None
    library.select_edges.argtypes = address, count, address, address, number, number, *[address] * 3
    library.select_edges.restype = count
    return library
