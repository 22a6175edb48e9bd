"""The native engine's steps. A whole chunk of them is one call of `native_steps.c`."""

import ctypes
from collections.abc import Mapping
from functools import cache, partial
from importlib.resources import files

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.lowering import weight_name
from emlpc.backends.c.program import headers
from emlpc.checkpoint.contents import Run
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.sizes import Symbol
from emlpc.loops.simplify import noise_name
from emlpc.lower.tables import KNOT
from emlpc.native import toolchain
from emlpc.native.function import Call, Function, TableFailed, aligned, aligned_empty
from emlpc.native.network import Form, NativeNetwork, pairs_within_samples, row_counts
from emlpc.training.batches import Chunk
from emlpc.training.engines import stepper
from emlpc.training.engines.native_loss import (
    LOSS,
    change_arguments,
    gradient_name,
    loss_arguments,
    loss_results,
)
from emlpc.training.engines.stepper import State, Stepper, average_decay, learning_rates
from emlpc.training.features import Change
from emlpc.training.objective import Objective

_WIDEST_VECTOR = 16  # numbers
_RETRY_EVERY = 32  # steps, after which smaller tables are tried again


class _Mask(ctypes.Structure):
    _fields_ = (
        ("values", ctypes.c_void_p),
        ("count", ctypes.c_ssize_t),
        *((name, ctypes.c_uint32) for name in ("stream", "threshold")),
        ("kept", ctypes.c_double),
    )


class _Chunk(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("run", "bad_index", "arrays")),
        *((name, ctypes.c_ssize_t) for name in ("width", "batches")),
        ("masks", ctypes.c_void_p),
        ("mask_count", ctypes.c_ssize_t),
        *((name, ctypes.c_uint32) for name in ("seed", "first_step")),
        *((name, ctypes.c_void_p) for name in ("schedule", *State._fields, "gradient")),
        ("size", ctypes.c_ssize_t),
    )


class NativeStepper(Stepper):
    """Its batches have no padding, and their listed edges are sorted by target."""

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
        self._knots: int | None = None  # that served the last step

    def restore(self, run: Run) -> State:
        self._knots = None
        return super().restore(run)

    def train(self, state: State, chunk: Chunk, start: int, total: int) -> tuple[State, Array]:
        if not chunk.used:
            return state, np.zeros(0)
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
        knots = self._knots if start % _RETRY_EVERY else None
        losses, self._knots = self._losses(self._training, task, state.weights, chunk, knots)
        return state, losses

    def evaluate(self, state: State, chunk: Chunk) -> float:
        return sum(self._losses(self._scoring, _Chunk(), state.scored, chunk)[0].tolist())

    def _placed(self, vector: Array) -> Array:
        return aligned(vector, self.dtype)

    def _losses(
        self, network: NativeNetwork, task: _Chunk, weights: Array, chunk: Chunk, knots: int | None = None
    ) -> tuple[Array, int]:
        """The losses, and the knots that served. Only sets have tables, and their chunks are one batch."""
        losses = np.zeros(chunk.used, self.dtype)
        stacked = loss_arguments(self.objective, chunk.stacked) | {LOSS: losses}

        def attempt(form: Form, numbers: dict[str, Array], sizes: dict[Symbol, int]) -> tuple[Array, int]:
            self._call(
                form.function, task, weights, stacked | {k: x[None] for k, x in numbers.items()}, sizes
            )
            return losses, sizes.get(KNOT, 0)

        first_batch = {name: x[0] for name, x in stacked.items()}
        return network.first_to_pass(attempt, row_counts(network.graph, first_batch), knots)

    def _call(
        self,
        function: Function,
        task: _Chunk,
        weights: Array,
        stacked: dict[str, Array],
        sizes: dict[Symbol, int],
    ) -> None:
        if function not in self._layouts:
            self._layouts[function] = _Layout(function, self._fixed, self.starts)
        layout, library = self._layouts[function], function.library
        for name in layout.paired:
            ends = pairs_within_samples(stacked[f"{name}.sample"][0])
            stacked[f"{name}.pair.source"], stacked[f"{name}.pair.target"] = (x[None] for x in ends)
            sizes[Symbol(f"{name}.pair")] = len(ends[0])

        task.batches, task.width = len(stacked[LOSS]), len(layout.addresses)
        addresses = np.tile(layout.addresses + layout.is_weight * weights.ctypes.data, (task.batches, 1))
        masks, alive = [], []
        for place, buffer in layout.varying.items():
            count = buffer.size * (sizes[buffer.rows] if buffer.rows else 1)
            if buffer.name in self._noises:
                masks.append(self._mask(buffer.name, count))
                addresses[:, place] = masks[-1].values
                continue
            array = np.ascontiguousarray(stacked[buffer.name], np.int32 if buffer.is_index else self.dtype)
            assert len(array) >= task.batches and array.size == len(array) * count, buffer.name
            addresses[:, place] = array.ctypes.data + count * array.itemsize * np.arange(task.batches)
            alive.append(array)
        mask_table = (_Mask * len(masks))(*masks)
        task.masks, task.mask_count = ctypes.addressof(mask_table), len(masks)
        task.arrays, task.run, task.bad_index = addresses.ctypes.data, *layout.entry_points

        counts = [1, *(sizes[rows] for rows in function.listing.sets)]
        size_table, threads = (ctypes.c_ssize_t * len(counts))(*counts), function.threads(counts)
        workspace = function.workspace(library.model_workspace(size_table, threads))
        call = Call(ctypes.addressof(task), ctypes.addressof(size_table), workspace.ctypes.data, threads)
        status = library.run_in_team(_library(function.dtype.itemsize).take_steps, ctypes.byref(call))
        assert status >= 0, "an index is out of range, though the data was checked"
        if status:
            raise TableFailed(status)

    def _mask(self, name: str, count: int) -> _Mask:
        if name not in self._masks or len(self._masks[name]) < count + _WIDEST_VECTOR:
            self._masks[name] = aligned_empty([count + count // 8 + _WIDEST_VECTOR], self.dtype)
        noise = self._noises[name]
        threshold = min(round(noise.rate * 2**32), 2**32 - 1)
        return _Mask(self._masks[name].ctypes.data, count, noise.stream, threshold, 1 / (1 - noise.rate))


class _Layout:
    """Where a function's arrays are. A weight's address counts from its vector's, and `varying` have none."""

    def __init__(self, function: Function, fixed: Mapping[str, Array], starts: Mapping[str, int]) -> None:
        buffers, library = function.listing.arrays, function.library
        offsets = {weight_name(name): start * function.dtype.itemsize for name, start in starts.items()}
        self.addresses = np.zeros(len(buffers), np.intp)
        self.is_weight = np.array([buffer.name in offsets for buffer in buffers], np.intp)
        self.varying = {}
        for place, buffer in enumerate(buffers):
            if buffer in function.constants:
                self.addresses[place] = function.constants[buffer].ctypes.data
            elif buffer.name in fixed:
                self.addresses[place] = fixed[buffer.name].ctypes.data
            elif buffer.name in offsets:
                self.addresses[place] = offsets[buffer.name]
            else:
                self.varying[place] = buffer
        self.paired = [
            name.removesuffix(".pair") for name in map(str, function.listing.sets) if name.endswith(".pair")
        ]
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
