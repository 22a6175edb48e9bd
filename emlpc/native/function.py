"""One program, compiled, and called with NumPy arrays."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.kernels import Kernels
from emlpc.backends.c.knots import FEWEST_KNOTS, entry_points
from emlpc.backends.c.program import headers, source_of
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.scheduler import scheduled
from emlpc.loops.plan.simplify import Results
from emlpc.loops.plan.stages import TargetSets
from emlpc.native import toolchain
from emlpc.native.toolchain import AT_ONCE, QUICKLY, THOROUGHLY, Unit
from emlpc.system.cores import cores, most_threads

_LINKAGE = """\
#define LIBRARY
#define KERNEL
#define EXPORTED __attribute__((visibility("default")))
"""
_WORK_FOR_A_THREAD = 3e6  # multiply-adds; less is not worth starting one
_COPIES_BYTES = 2**31  # for all threads' copies of the pools, of which half are seldom touched
_UNIT_LENGTH = 60_000  # characters of kernels that are worth a compiler of their own
_ALIGNMENT = 64


class TableFailed(Exception):
    """No table is accurate enough for this batch, and the results are not written."""


class Call(ctypes.Structure):
    """`struct call` of `library.h`."""

    _fields_ = (
        ("arrays", ctypes.c_void_p),
        ("sizes", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("threads", ctypes.c_int),
        ("meet", ctypes.c_void_p),
        ("team", ctypes.c_void_p),
    )


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An array that starts at a whole vector, where loads are quickest."""
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(values: Array, dtype: DTypeLike) -> Array:
    copy = aligned_empty(np.shape(values), dtype)
    with np.errstate(over="ignore"):
        copy[...] = values
    return copy


class Function:
    """A compiled function of named arrays. Arguments and weights have the keys of `ir/signature.py`.

    `results` have been `simplified`. `extra` is more C source for the same library.
    """

    def __init__(
        self, results: Results, targets: TargetSets, dtype: DTypeLike, one_row: bool = False, extra: str = ""
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.shapes = {name: y.shape for name, y in results.items()}
        self.schedule = scheduled(results, targets, one_row)
        kernels = Kernels(self.dtype.itemsize)
        self.listing = entry_points(self.schedule, "model", kernels, "EXPORTED ")
        self.library = toolchain.library(_units(kernels, self.listing.text, extra, one_row))
        self.library.model_workspace.restype = ctypes.c_ssize_t
        self.constants = {
            buffer: aligned(buffer.constant, np.int32 if buffer.is_index else self.dtype)
            for buffer in self.listing.arrays
            if buffer.constant is not None
        }
        self._own = threading.local()  # each Python thread's workspace

    def __call__(self, given: Mapping[str, Array], sizes: Mapping[Symbol, int]) -> dict[str, Array]:
        """`sizes` has each set's rows. Raises `TableFailed`, and `IndexError` for a bad index."""
        return self.bound(given, sizes)()

    def bound(self, given: Mapping[str, Array], sizes: Mapping[Symbol, int]) -> "BoundCall":
        """A call that can be repeated. Arrays that are contiguous and of its dtype are read in place."""
        results = {
            name: aligned_empty([sizes[n] if isinstance(n, Symbol) else n for n in shape], self.dtype)
            for name, shape in self.shapes.items()
            if name not in self.schedule.updated
        }
        for name in self.schedule.updated:
            results[name] = given[name]
            assert _as_c_array(given[name], self.dtype) is given[name], f"`{name}` cannot change in place"
        arrays = []
        for buffer in self.listing.arrays:
            if buffer in self.constants:
                array = self.constants[buffer]
            elif self.schedule.results.get(buffer.name) is buffer:
                array = results[buffer.name]
            else:
                array = _as_c_array(given[buffer.name], np.dtype(np.int32) if buffer.is_index else self.dtype)
            if array.size != buffer.size * (sizes[buffer.rows] if buffer.rows else 1):
                raise ValueError(f"`{buffer.name}` has {array.size} numbers, which do not fit the batch")
            arrays.append(array)
        return BoundCall(self, arrays, [1, *(sizes[rows] for rows in self.listing.sets)], results)

    def threads(self, sizes: Sequence[int]) -> int:
        """Choose the number of threads for a call's sizes. The same sizes always get the same number."""
        counts = dict(zip([None, *self.listing.sets], sizes, strict=True))
        work = sum(each * counts.get(rows, FEWEST_KNOTS) for rows, each in self.schedule.work.items())
        copies = sum(width * size for width, size in zip(self.listing.copies, sizes, strict=True))
        affordable = 1 + _COPIES_BYTES // max(copies * self.dtype.itemsize, 1)
        return max(1, min(most_threads(), int(work / _WORK_FOR_A_THREAD), affordable))

    def workspace(self, numbers: int) -> Array:
        """Kept between calls, since fresh memory is slow to touch. It shrinks if far less is needed."""
        held = getattr(self._own, "workspace", None)
        if held is None or not numbers <= len(held) <= max(8 * numbers, 1 << 24):
            self._own.workspace = held = None
            self._own.workspace = held = aligned_empty([numbers + numbers // 8], self.dtype)
        return held


class BoundCall:
    """Calling it runs the function, and gives `results`, which are the same arrays each time."""

    def __init__(
        self, function: Function, arrays: list[Array], sizes: list[int], results: dict[str, Array]
    ) -> None:
        self.function, self.arrays, self.results = function, arrays, results
        self._pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        self._sizes = (ctypes.c_ssize_t * len(sizes))(*sizes)
        threads = function.threads(sizes)
        self._workspace = function.workspace(function.library.model_workspace(self._sizes, threads))
        places = ctypes.addressof(self._pointers), ctypes.addressof(self._sizes), self._workspace.ctypes.data
        self.call = Call(*places, threads)

    def __call__(self) -> dict[str, Array]:
        library, call = self.function.library, ctypes.byref(self.call)
        if failed := library.model_bad_index(call):
            buffer, size, ascending = self.function.schedule.bounds[failed - 1]
            order = ", or is not sorted" if ascending else ""
            raise IndexError(f"`{buffer.name}` has an index outside the size `{size}`{order}")
        if library.run_in_team(library.model_run, call):
            raise TableFailed
        return self.results


def _as_c_array(values: Array, dtype: np.dtype) -> Array:
    values = np.asarray(values)
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        return values
    if dtype.kind == "i" and values.dtype != dtype:  # a cast must not wrap an index round into its set
        values = np.where((values >= 0) & (values < 2**31) & (values == np.floor(values)), values, -1)
    with np.errstate(over="ignore"):
        return np.require(values, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def runtime(real_bytes: int) -> str:
    """The C source that is the same for every model."""
    team = source_of("team.c", "emlpc.native")
    return _LINKAGE + headers(real_bytes) + source_of("library.c") + team


def _units(kernels: Kernels, walks: str, extra: str, one_row: bool) -> list[Unit]:
    """Kernels are dealt out, to be compiled side by side."""
    start = _LINKAGE + headers(kernels.real_bytes)
    definitions = sorted(kernels.definitions(), key=len, reverse=True)
    count = min(cores(), 1 + sum(map(len, definitions)) // _UNIT_LENGTH)
    parts = [""] * count
    for text in definitions:
        parts[parts.index(min(parts, key=len))] += text
    return [
        *(Unit(start + part, QUICKLY) for part in parts),
        Unit(runtime(kernels.real_bytes) + extra, THOROUGHLY),
        Unit(start + kernels.prototypes() + walks, QUICKLY if one_row else AT_ONCE),
    ]
