"""The native engine's steps. A whole chunk of them is one call of `native_steps.c`."""

import ctypes
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.lowering import weight_name
from emlpc.backends.c.program import headers
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.loops.buffers import Buffer
from emlpc.loops.simplify import noise_name
from emlpc.lower.tables import KNOT
from emlpc.native import toolchain
from emlpc.native.function import Call, Function, TableFailed, aligned, aligned_empty
from emlpc.native.network import Form, NativeNetwork
from emlpc.training.batches import Chunk
from emlpc.training.engines import stepper
from emlpc.training.engines.native_arguments import Arguments, change_arguments, chunk_arguments
from emlpc.training.engines.native_loss import (
    LOSS,
    gradient_name,
    loss_results,
)
from emlpc.training.engines.stepper import State, Stepper, average_decay, learning_rates
from emlpc.training.features import Change
from emlpc.training.objective import Objective

_WIDEST_VECTOR = 16  # numbers


class _Mask(ctypes.Structure):
    _fields_ = (
        ("values", ctypes.c_void_p),
        *((name, ctypes.c_ssize_t) for name in ("set", "width")),
        *((name, ctypes.c_uint32) for name in ("stream", "threshold")),
        ("kept", ctypes.c_double),
    )


class _Chunk(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("run", "bad_index", "arrays", "sizes")),
        *((name, ctypes.c_ssize_t) for name in ("array_count", "size_count", "batches", "done")),
        ("masks", ctypes.c_void_p),
        ("mask_count", ctypes.c_ssize_t),
        *((name, ctypes.c_uint32) for name in ("seed", "first_step")),
        *((name, ctypes.c_void_p) for name in ("schedule", *State._fields, "gradient")),
        ("size", ctypes.c_ssize_t),
    )


class NativeStepper(Stepper):
    """Its chunks come from `RowBatches` or `JoinedBatches`."""

    def __init__(self, objective: Objective, changes: Mapping[str, Change]) -> None:
        super().__init__(objective, changes, _WIDEST_VECTOR)
        graph, results = objective.graph, partial(loss_results, objective, changes)
        self._training = NativeNetwork(
            graph, self.dtype, results=partial(results, with_gradient=True), noisy=True, quick_tables=True
        )
        self._scoring = NativeNetwork(graph, self.dtype, results=partial(results, with_gradient=False))
        self._gradient = self._placed(np.zeros(self.size))
        self._fixed = {name: aligned(x, self.dtype) for name, x in change_arguments(changes).items()}
        self._fixed |= {gradient_name(name): x for name, x in self.named(self._gradient).items()}
        noises = (block.op for block in graph.blocks if isinstance(block.op, blocks.Noise))
        self._noises = {noise_name(t.Noise(op.rate, op.stream)): op for op in noises}
        self._masks: dict[str, Array] = {}
        self._layouts: dict[Function, _Layout] = {}

    def train(self, state: State, chunk: Chunk, start: int, total: int) -> tuple[State, Array]:
        settings = self.objective.settings
        steps = start + np.arange(chunk.used)
        corrections = (
            1 / (1 - decay ** (steps + 1)) for decay in (stepper.FIRST_DECAY, stepper.SECOND_DECAY)
        )
        rates, decays = learning_rates(steps, total, settings.lr), average_decay(steps, settings.average)
        with np.errstate(over="ignore"):
            schedule = np.stack([rates, *corrections, decays], 1).astype(self.dtype)
        vectors = {name: x.ctypes.data for name, x in state._asdict().items() if x is not None}
        task = _Chunk(seed=settings.seed, first_step=start, schedule=schedule.ctypes.data, **vectors)
        task.gradient, task.size = self._gradient.ctypes.data, self.size
        return state, self._losses(self._training, task, state.weights, chunk)

    def evaluate(self, state: State, chunk: Chunk) -> float:
        return sum(self._losses(self._scoring, _Chunk(), state.scored, chunk).tolist())

    def _placed(self, vector: Array) -> Array:
        return aligned(vector, self.dtype)

    def _losses(self, network: NativeNetwork, task: _Chunk, weights: Array, chunk: Chunk) -> Array:
        """Run each batch. Where a table fails, the rest of the chunk gets a larger one."""
        task.batches, losses = chunk.used, np.zeros(chunk.used, self.dtype)
        arguments = chunk_arguments(self.objective, chunk.stacked)

        def attempt(form: Form, knots: dict[str, Array], sizes: dict[Symbol, int]) -> None:
            arguments.arrays.update(knots)
            arguments.sizes[KNOT] = np.full_like(arguments.sizes[BATCH], sizes.get(KNOT, 0))
            self._call(form.function, task, weights, arguments, losses)

        network.first_to_pass(attempt, {rows: int(sizes.max()) for rows, sizes in arguments.sizes.items()})
        return losses

    def _call(
        self, function: Function, task: _Chunk, weights: Array, arguments: Arguments, losses: Array
    ) -> None:
        if function not in self._layouts:
            self._layouts[function] = _Layout(function, self._fixed, self.starts)
        layout, library, sets = self._layouts[function], function.library, [None, *function.listing.sets]
        columns = [arguments.sizes[rows] for rows in function.listing.sets]
        sizes = np.stack([np.ones_like(arguments.sizes[BATCH]), *columns], 1)  # a call's, for each batch
        largest = sizes.max(0)

        addresses = np.tile(layout.addresses + layout.is_weight * weights.ctypes.data, (len(sizes), 1))
        masks, alive = [], []
        for place, buffer in layout.varying.items():
            rows = sets.index(buffer.rows)
            if buffer.name in self._noises:
                masks.append(self._mask(buffer, rows, largest[rows]))
                addresses[:, place] = masks[-1].values
            elif buffer.name == LOSS:
                addresses[:, place] = losses.ctypes.data + losses.itemsize * np.arange(len(sizes))
            else:
                dtype = np.int32 if buffer.is_index else self.dtype
                alive.append(array := np.ascontiguousarray(arguments.arrays[buffer.name], dtype))
                counts = sizes[:, rows] * buffer.size
                starts = (
                    0 if buffer.rows == KNOT else np.cumsum(counts) - counts
                )  # all batches share the knots
                assert array.size == np.max(starts + counts), buffer.name
                addresses[:, place] = array.ctypes.data + array.itemsize * starts
        mask_table = (_Mask * len(masks))(*masks)
        task.masks, task.mask_count = ctypes.addressof(mask_table), len(masks)
        task.arrays, task.array_count = addresses.ctypes.data, addresses.shape[1]
        task.sizes, task.size_count = sizes.ctypes.data, sizes.shape[1]
        task.run, task.bad_index = layout.entry_points

        threads = function.threads(largest.tolist())
        workspace = function.workspace(library.model_workspace(ctypes.c_void_p(largest.ctypes.data), threads))
        call = Call(ctypes.addressof(task), None, workspace.ctypes.data, threads)
        status = library.run_in_team(_library(function.dtype.itemsize).take_steps, ctypes.byref(call))
        assert status >= 0, "an index is out of range, though the data was checked"
        if status:
            raise TableFailed(status)

    def _mask(self, buffer: Buffer, rows: int, most_rows: int) -> _Mask:
        name, room = buffer.name, most_rows * buffer.size + _WIDEST_VECTOR
        if name not in self._masks or len(self._masks[name]) < room:
            self._masks[name] = aligned_empty([room], self.dtype)
        rate, stream = self._noises[name].rate, self._noises[name].stream
        threshold = min(round(rate * 2**32), 2**32 - 1)
        return _Mask(self._masks[name].ctypes.data, rows, buffer.size, stream, threshold, 1 / (1 - rate))


class _Layout:
    """Where a function's arrays are. A weight's address counts from its vector's, and `varying` have none."""

    def __init__(self, function: Function, fixed: Mapping[str, Array], starts: Mapping[str, int]) -> None:
        buffers, library = function.listing.arrays, function.library
        offsets = {weight_name(name): start * function.dtype.itemsize for name, start in starts.items()}
        self.addresses = np.zeros(len(buffers), np.intp)
        self.is_weight = np.array([buffer.name in offsets for buffer in buffers], np.intp)
        self.varying: dict[int, Buffer] = {}
        for place, buffer in enumerate(buffers):
            if buffer in function.constants:
                self.addresses[place] = function.constants[buffer].ctypes.data
            elif buffer.name in fixed:
                self.addresses[place] = fixed[buffer.name].ctypes.data
            elif buffer.name in offsets:
                self.addresses[place] = offsets[buffer.name]
            else:
                self.varying[place] = buffer
        self.entry_points = [
            ctypes.cast(entry, ctypes.c_void_p).value
            for entry in (library.model_run, library.model_bad_index)
        ]


@cache
def _library(real_bytes: int) -> ctypes.CDLL:
    """It is the same for every model."""
    names = "CLIP", "FIRST_DECAY", "SECOND_DECAY", "EPSILON"
    constants = "".join(f"\n#define {name} {getattr(stepper, name)!r}" for name in names)
    source = (files("emlpc.training.engines") / "native_steps.c").read_text("utf-8")
    return toolchain.library(
        [toolchain.Unit(f"{headers(real_bytes)}{constants}\n{source}", toolchain.QUICKLY)]
    )
