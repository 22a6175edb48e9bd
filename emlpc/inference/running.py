"""Running a model on checked samples: in batches, in the data's units, and for JAX in few padded shapes."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.boxes import BOX, has_vacuum, in_boxes
from emlpc.data.conversion import located
from emlpc.data.dataset import Dataset
from emlpc.data.units import units_of
from emlpc.diagnostics import Code
from emlpc.inference.forward import Forward, forward, natively
from emlpc.ir.signature import Signature
from emlpc.ir.sizes import BATCH
from emlpc.model import Model, checked_weights, working_dtype
from emlpc.native.choice import Engine
from emlpc.native.jobs import Effort, effort_for, numbers_in
from emlpc.native.network import NativeNetwork
from emlpc.samples.columns import Samples, concatenated, offsets_of
from emlpc.samples.interface import SampleError
from emlpc.samples.joining import Sizes, arrays_of, padded_size, padded_slots, with_their_edges
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import explained, find_cause

_MOST_NUMBERS = 2**26  # in all the blocks of one batch
_FEWEST_ROWS, _MOST_ROWS = 2**13, 2**16  # of a batch's largest set
_MOST_SAMPLES = 1024
_MOST_NATIVE_ROWS = 2**13  # without sets; native code tiles them itself
_GROWTH = 4  # from one shape to the next, for samples that do not fit


class Runner:
    """A model with its weights, which stay on the device.

    With `often`, native code does the work on the weights once, in a `network` of their own.
    Without `strict`, an energy whose zero is unknown for a sample's labels is NaN, and is not refused.
    Such results are only for scoring, once, so their code gets only the effort that so many repay.
    """

    def __init__(
        self,
        model: Model,
        params: Mapping[str, Any],
        engine: Engine = "jax",
        often: bool = False,
        strict: bool = True,
    ) -> None:
        self.model, self.engine, self._often, self._strict = model, engine, often, strict
        self._effort: Effort = "full"
        self.units = units_of(model)
        self.interface = self.units.interface
        self.weights = checked_weights(model, params)
        self.dtype = result_dtype(self.weights)
        self._arguments = Signature(self.interface).given.keys()
        self._numbers = max(sum(block.shape.size for block in model.network.graph.blocks), 1)

    def __call__(self, data: Dataset | Samples) -> Samples:
        """The outputs, in float64. An output per computed edges comes with those edges."""
        counts = {name: data.counts(name) for name in self.interface.sets}
        if not self._strict:
            graph, rows = self.model.network.graph, {name: own.sum() for name, own in counts.items()}
            self._effort = effort_for(graph, numbers_in(graph, data.size, rows))
        if not counts:
            return self._rows(data)
        parts, order = [], []
        for numbers, sizes in self._batches(counts, data.size):
            with _located(data, numbers):
                parts.append(self.batch(data.take(numbers), sizes if self.engine == "jax" else None))
            order.append(numbers)
        return concatenated(parts).take(np.argsort(np.concatenate(order), kind="stable"))

    def _rows(self, data: Dataset | Samples) -> Samples:
        """Without sets, each batch is written straight to its place."""
        total, step = data.size, self.rows_at_once(data.size)
        columns: dict[str, Array] = {}
        for start in range(0, total, step):
            stop = min(start + step, total)
            with _located(data, range(start, stop)):
                part = (
                    data.part(start, stop) if isinstance(data, Samples) else data.take(np.arange(start, stop))
                )
                found = self._run(part, {BATCH: step} if self.engine == "jax" else None)
            if step == total:
                return found
            columns = columns or {name: np.empty((total, *x.shape[1:])) for name, x in found.columns.items()}
            for name, values in found.columns.items():
                columns[name][start:stop] = values
        return Samples(total, columns, found.per, {})

    def batch(self, samples: Samples, sizes: Sizes | None = None) -> Samples:
        """The outputs of one batch, which for JAX is padded to the `sizes`."""
        results = self._run(samples, sizes)
        if BOX in samples.columns and has_vacuum(self.interface, samples):  # which only the stresses may see
            boxed = self._run(in_boxes(self.interface, samples), sizes)
            results = results.with_columns(boxed.only(self.units.boxed).columns)
        return with_their_edges(self.interface, results, samples)

    def for_network(self, samples: Samples) -> tuple[Samples, Mapping[int, Array]]:
        """What the network reads of the samples, in its units, and the origins that were taken out."""
        return self.units.to_network(samples.only(samples.columns.keys() & self._arguments), self.dtype)

    def warn_of_not_finite(
        self, data: Dataset | Samples, results: Samples, where: Callable[[int], str]
    ) -> None:
        """Trace each output's first sample that is not finite to its layer."""
        for name in self.model.outputs:
            if name not in results.columns or np.isfinite(results.columns[name]).all():
                continue
            wrong = ~np.isfinite(results.columns[name]).all(1)
            bad = np.flatnonzero(results.summed(wrong, results.per[name]))
            cause = self.cause(data.take(bad[:1]), [name])
            self.warn(name, cause, len(bad), data.size, where(int(bad[0])))

    def warn(
        self, name: str, cause: Cause | None, count: int, total: int, place: str, hint: str = ""
    ) -> None:
        kind = "samples" if self.interface.sets else "rows"
        among = f"{count:,} of {total:,} {kind}, first for " if total > 1 else ""
        warning = explained(
            self.model, cause, Code.NOT_FINITE_ROWS, f"`{name}` is not finite for {among}{place}", hint
        )
        logging.getLogger("emlpc").warning("%s", warning)

    def cause(self, sample: Samples, outputs: list[str]) -> Cause | None:
        """Give None for a sample so large that the tracer, which keeps every value, would fill the memory."""
        rows = {name: sample.rows(name) for name in sample.offsets}
        if rows and numbers_in(self.model.network.graph, sample.size, rows) > _MOST_NUMBERS:
            return None
        arrays = arrays_of(self.interface, self.for_network(sample)[0])
        return find_cause(self.model, self.weights, arrays, self.dtype, outputs)

    @cached_property
    def _forward(self) -> Forward:
        if self._often and self.engine == "native":
            return partial(natively, self.network)
        return forward(self.model.network.graph, self.weights, self.dtype, self.engine, self._effort)

    @cached_property
    def network(self) -> NativeNetwork:
        return NativeNetwork(self.model.network.graph, self.dtype, weights=self.weights)

    def _run(self, samples: Samples, sizes: Sizes | None) -> Samples:
        inputs, origins = self.for_network(samples)
        found = self._forward(arrays_of(self.interface, inputs, sizes))
        found = {name: x[: samples.rows(self.interface.outputs[name].per)] for name, x in found.items()}
        return self.units.to_data(found, samples, origins, self._strict)

    def _batches(self, counts: Mapping[str, Array], total: int) -> Iterator[tuple[Array, Sizes]]:
        """The samples' numbers in batches of modest memory, each with its padded sizes.

        Samples that do not fit alone wait for the next, larger shape. A shape is no larger than all of its
        samples together need.
        """
        counts = {BATCH: np.ones(total, int), **counts}
        rows = np.clip(_MOST_NUMBERS // self._numbers, _FEWEST_ROWS, _MOST_ROWS)
        # A divergence takes a backward pass for each element of the largest sample.
        rows /= max([1, *(int(counts[name].max(initial=0)) for name, *_ in self.interface.probed)])
        fraction = min(rows / max(int(own.sum()) for own in counts.values()), _MOST_SAMPLES / total)
        room = {name: padded_size(int(own.sum() * fraction)) for name, own in counts.items()}
        # Attention pads every sample to its batch's largest, so one far above the average waits for another.
        slots = {name: padded_slots(2 * int(counts[name].mean())) for name in self.interface.tabled}
        waiting = np.arange(total)
        while len(waiting):
            fits = np.all(
                [counts[name][waiting] <= most for name, most in [*room.items(), *slots.items()]], 0
            )
            chosen, waiting = waiting[fits], waiting[~fits]
            offsets = {name: offsets_of(own[chosen]) for name, own in counts.items()}
            sizes = {name: min(room[name], padded_size(int(ends[-1]))) for name, ends in offsets.items()}
            start = 0
            while start < len(chosen):
                stop = min(np.searchsorted(x, x[start] + sizes[k], "right") - 1 for k, x in offsets.items())
                yield chosen[start:stop], sizes
                start = int(stop)
            room, slots = ({name: _GROWTH * size for name, size in own.items()} for own in (room, slots))

    def rows_at_once(self, total: int) -> int:
        """Choose the size of a batch without sets. JAX pads the last one, and native code need not."""
        most = _MOST_SAMPLES if self.engine == "jax" else _MOST_NATIVE_ROWS
        return min(total, most, 1 + _MOST_NUMBERS // self._numbers)


@contextmanager
def _located(data: Dataset | Samples, numbers: Array | range) -> Iterator[None]:
    try:
        yield
    except SampleError as error:
        k = int(numbers[error.index or 0])
        raise located(error, data.where(k)) if isinstance(data, Dataset) else error.at(k) from None


def result_dtype(weights: Mapping[str, Array]) -> str:
    """A model computes in its weights' type. One that has none computes in float64, as the data is."""
    return working_dtype(weights) if weights else "float64"
