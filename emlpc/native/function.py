"""One program, compiled, and called with NumPy arrays."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from math import prod
from operator import mul

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.knots import FEWEST_KNOTS
from emlpc.ir.sizes import Symbol
from emlpc.loops.plan.simplify import Results
from emlpc.loops.plan.stages import TargetSets
from emlpc.native.compiled import Compiled, compiled
from emlpc.system.cores import most_threads

_WORK_FOR_A_THREAD = 3e6  # multiply-adds; less is not worth starting one
_COPIES_BYTES = 2**31  # for all threads' copies of the pools, of which half are seldom touched
_ALIGNMENT = 64
_INDEX = np.dtype(np.int32)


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

    `results` have been `simplified`, or are compiled already. `fixed` has arguments for every call.
    """

    def __init__(
        self,
        results: Results | Compiled,
        targets: TargetSets,
        dtype: DTypeLike,
        fixed: Mapping[str, Array] | None = None,
    ) -> None:
        self.dtype = np.dtype(dtype)
        self.program = program = (
            results if isinstance(results, Compiled) else compiled(results, targets, self.dtype)
        )
        self.library = program.library
        given = {k: fixed[x.name] for k, x in enumerate(program.operands) if fixed and x.name in fixed}
        assert all(x.size == program.operands[k].size for k, x in given.items())
        self.constants = {  # by their places among the operands
            k: aligned(x, _INDEX if program.operands[k].is_index else self.dtype)
            for k, x in {**program.constants, **given}.items()
        }
        self._varying = [(k, x) for k, x in enumerate(program.operands) if k not in self.constants]
        self._addresses = (ctypes.c_void_p * len(program.operands))()
        for k, array in self.constants.items():
            self._addresses[k] = array.ctypes.data
        self._work = [program.work.get(rows, 0) for rows in ("", *program.sets)]
        self._work[0] += FEWEST_KNOTS * (sum(program.work.values()) - sum(self._work))
        self._own = threading.local()  # each Python thread's workspace

    def given(self, fixed: Mapping[str, Array]) -> "Function":
        """The same program and workspace, with these `fixed` arguments."""
        function = Function(self.program, {}, self.dtype, fixed)
        function._own = self._own
        return function

    def __call__(self, given: Mapping[str, Array], sizes: Mapping[Symbol, int]) -> dict[str, Array]:
        """`sizes` has each set's rows. Raises `TableFailed`, and `IndexError` for a bad index."""
        return self.bound(given, sizes)()

    def bound(self, given: Mapping[str, Array], sizes: Mapping[Symbol, int]) -> "BoundCall":
        """A call that can be repeated. Arrays that are contiguous and of its dtype are read in place."""
        program = self.program
        results = {
            name: given[name]
            if name in program.updated
            else aligned_empty([sizes[n] if isinstance(n, Symbol) else n for n in shape], self.dtype)
            for name, shape in program.shapes.items()
        }
        arrays, addresses = {}, type(self._addresses).from_buffer_copy(self._addresses)
        for k, (name, rows, size, is_index) in self._varying:
            values = results[name] if k < len(results) else given[name]
            arrays[k] = array = _as_c_array(values, _INDEX if is_index else self.dtype)
            assert k >= len(results) or array is values, f"`{name}` cannot change in place"
            if array.size != size * (sizes[rows] if rows else 1):
                raise ValueError(f"`{name}` has {array.size} numbers, which do not fit the batch")
            addresses[k] = array.ctypes.data
        return BoundCall(self, arrays, addresses, results).resized(sizes)

    def threads(self, sizes: Sequence[int]) -> int:
        """Choose the number of threads for a call's sizes. The same sizes always get the same number."""
        worthwhile = int(sum(map(mul, self._work, sizes)) / _WORK_FOR_A_THREAD)
        if worthwhile < 2:
            return 1
        copies = sum(map(mul, self.program.copies, sizes)) * self.dtype.itemsize
        return min(most_threads(), worthwhile, 1 + _COPIES_BYTES // max(copies, 1))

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
        self,
        function: Function,
        arrays: Mapping[int, Array],
        addresses: "ctypes.Array[ctypes.c_void_p]",
        results: dict[str, Array],
    ) -> None:
        self.function, self.results, self._own_arrays, self._addresses = function, results, arrays, addresses
        self._counts: list[int] = []

    def resized(self, sizes: Mapping[Symbol, int]) -> "BoundCall":
        """Return itself, set to these sizes. The caller must know that all its arrays have room for them."""
        function, counts = self.function, [1, *map(sizes.__getitem__, self.function.program.sets)]
        if counts != self._counts:
            self._counts, self._sizes = counts, (ctypes.c_ssize_t * len(counts))(*counts)
            threads = function.threads(counts)
            self._workspace = function.workspace(function.library.model_workspace(self._sizes, threads))
            places = ctypes.addressof(self._addresses), ctypes.addressof(self._sizes)
            self.call = Call(*places, self._workspace.ctypes.data, threads)
        return self

    @property
    def arrays(self) -> list[Array]:
        return [x for _, x in sorted({**self.function.constants, **self._own_arrays}.items())]

    def __call__(self) -> dict[str, Array]:
        library, call = self.function.library, ctypes.byref(self.call)
        if failed := library.model_bad_index(call):
            raise IndexError(self.function.program.errors[failed - 1])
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
