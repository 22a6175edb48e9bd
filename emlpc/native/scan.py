"""Running one program on each of many batches in turn, in a single call of `scan.c`.

A small model's step takes less time than a call from Python. A result that has the name of an argument
replaces it in place, so the next batch reads it: that is how a step of training carries its state.
"""

import ctypes
from collections.abc import Mapping
from functools import cache

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.program import headers, source_of
from emlpc.ir import blocks
from emlpc.ir.signature import Role
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.native import toolchain
from emlpc.native.compiled import Operand
from emlpc.native.function import Call, Function, TableFailed, aligned_empty
from emlpc.native.network import NativeNetwork

_MASK_STEP = 8  # entries that are drawn at once
_WITHOUT_TABLES = 8  # batches, from one that no table serves; then tables are tried again


class _Mask(ctypes.Structure):
    _fields_ = (
        ("values", ctypes.c_void_p),
        *((name, ctypes.c_ssize_t) for name in ("set", "width")),
        *((name, ctypes.c_uint32) for name in ("stream", "threshold")),
        ("kept", ctypes.c_double),
    )


class _Scan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("run", "bad_index", "arrays", "sizes", "masks")),
        *(
            (name, ctypes.c_ssize_t)
            for name in ("array_count", "size_count", "mask_count", "batches", "done")
        ),
        *((name, ctypes.c_uint32) for name in ("seed", "first_step")),
    )


class Scan:
    """`shared` has the arrays that all batches read or replace, contiguous and in the network's dtype.

    Every other argument has its batches end to end, and an index counts from the start of its own batch.
    The network's `result`, a number, is collected for each batch.
    """

    def __init__(self, network: NativeNetwork, result: str) -> None:
        self.network, self._result = network, result
        noises = (block.op for block in network.graph.blocks if isinstance(block.op, blocks.Noise))
        self._noises = {Role.NOISE.of(op.stream): op for op in noises}
        self._masks: dict[str, Array] = {}

    def __call__(
        self,
        shared: Mapping[str, Array],
        each: Mapping[str, Array],
        sizes: Mapping[Symbol, Array],
        seed: int = 0,
        first_step: int = 0,
    ) -> Array:
        """`sizes` has each set's rows in each batch. Dropout's masks follow from the seed and the step."""
        results = np.zeros(len(sizes[BATCH]), self.network.dtype)
        scan = _Scan(seed=seed, first_step=first_step)
        largest = {rows: int(counts.max()) for rows, counts in sizes.items()}

        def attempt(function: Function) -> None:
            try:
                self._run(function, scan, shared, {**each, self._result: results}, sizes)
            except TableFailed:
                scan.batches = min(scan.batches, scan.done + _WITHOUT_TABLES)
                raise

        while scan.done < len(results):
            scan.batches = len(results)
            self.network.call(attempt, largest)
        return results

    def _run(
        self,
        function: Function,
        scan: _Scan,
        shared: Mapping[str, Array],
        each: Mapping[str, Array],
        sizes: Mapping[Symbol, Array],
    ) -> None:
        """Go on from the batch at which the last attempt stopped."""
        library, operands, sets = function.library, function.program.operands, [None, *function.program.sets]
        table = np.stack([np.ones_like(sizes[BATCH]), *(sizes[rows] for rows in function.program.sets)], 1)
        largest, before = table.max(0), np.cumsum(table, 0) - table
        starts, strides, masks, alive = [], [], [], []  # an array's stride is the bytes of one of its rows
        for k, operand in enumerate(operands):
            rows, stride = sets.index(operand.rows), 0
            if k in function.constants:
                array = function.constants[k]
            elif operand.name in shared:
                array = shared[operand.name]
            elif operand.name in self._noises:
                masks.append(self._mask(operand, rows, largest[rows]))
                array = self._masks[operand.name]
            else:
                array = np.ascontiguousarray(
                    each[operand.name], np.int32 if operand.is_index else function.dtype
                )
                assert array.size >= (before[-1, rows] + table[-1, rows]) * operand.size, operand.name
                stride = array.itemsize * operand.size
                alive.append(array)
            starts.append(array.ctypes.data)
            strides.append(stride)
        addresses = np.ascontiguousarray(before[:, [sets.index(x.rows) for x in operands]] * strides + starts)

        mask_table = (_Mask * len(masks))(*masks)
        scan.masks, scan.mask_count = ctypes.addressof(mask_table), len(masks)
        scan.arrays, scan.array_count = addresses.ctypes.data, len(operands)
        scan.sizes, scan.size_count = table.ctypes.data, len(sets)
        scan.run = ctypes.cast(library.model_run, ctypes.c_void_p)
        scan.bad_index = ctypes.cast(library.model_bad_index, ctypes.c_void_p)
        threads = function.threads(largest.tolist())
        workspace = function.workspace(library.model_workspace(ctypes.c_void_p(largest.ctypes.data), threads))
        call = Call(ctypes.addressof(scan), None, workspace.ctypes.data, threads)
        status = library.run_in_team(_library(function.dtype.itemsize).run_each, ctypes.byref(call))
        assert status >= 0, "an index is out of range, though the data was checked"
        if status:
            raise TableFailed

    def _mask(self, operand: Operand, rows: int, count: int) -> _Mask:
        """Describe a mask of up to `count` rows. Its array is kept for later calls."""
        noise, size = self._noises[operand.name], count * operand.size + _MASK_STEP
        if len(self._masks.get(operand.name, ())) < size:
            self._masks[operand.name] = aligned_empty([size], self.network.dtype)
        values, threshold = self._masks[operand.name], min(round(noise.rate * 2**32), 2**32 - 1)
        return _Mask(values.ctypes.data, rows, operand.size, noise.stream, threshold, 1 / (1 - noise.rate))


@cache
def _library(real_bytes: int) -> ctypes.CDLL:
    """Build the scan's own code, which is the same for every model."""
    source = source_of("scan.c", "emlpc.native")
    return toolchain.library([toolchain.Unit(f"{headers(real_bytes)}\n{source}", toolchain.QUICKLY)])
