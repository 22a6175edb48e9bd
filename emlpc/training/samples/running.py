"""Running a model with sets on checked samples, in the data's units and in few compiled shapes."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code
from emlpc.ir.block_rules import block_sets
from emlpc.model import Model, checked_weights, working_dtype
from emlpc.native.choice import Engine
from emlpc.samples.batches import join, padded_size, split, totals, unpadded
from emlpc.samples.preparing import Sample
from emlpc.samples.tables import padded_slots
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import explained, find_cause
from emlpc.training.forward import forward
from emlpc.training.samples.units import result_in_data_units, sample_in_network_units

Sizes: TypeAlias = Mapping[str, int]

_MOST_NUMBERS = 2**26  # in all the blocks of one batch
_FEWEST_ROWS, _MOST_ROWS = 2**13, 2**16  # of a batch's largest set
_MOST_SAMPLES = 1024
_GROWTH = 4  # from one shape to the next, for samples that do not fit


def samples_dtype(weights: Mapping[str, Array]) -> str:
    """Without weights nothing else sets the precision, and the data has float64."""
    return working_dtype(weights) if weights else "float64"


class Runner:
    """A model with its weights, which stay on the device. `often` is that of `forward`."""

    def __init__(
        self, model: Model, params: Mapping[str, Any], engine: Engine = "jax", often: bool = False
    ) -> None:
        self.model, self.engine = model, engine
        self.interface = interface_of(model.network.graph)
        self.weights = checked_weights(model, params)
        self.dtype = samples_dtype(self.weights)
        self._forward = forward(model.network.graph, self.weights, self.dtype, engine, often)

    def __call__(self, samples: Sequence[Sample], sizes: Sizes | None = None) -> list[dict[str, Array]]:
        """Each sample's outputs, in float64. An output per computed edges comes with those edges.

        `sizes` gives the padded size of `batch` and of each set. A sample that does not fit gets larger ones.
        Native code takes the same batches without their padding.
        """
        if self.engine == "native" and len(samples) == 1:
            return self._run(samples, None)
        results: list[dict[str, Array]] = [{} for _ in samples]
        for numbers, shape in _batches(samples, sizes or self._sizes(samples), trim=sizes is None):
            found = self._run([samples[k] for k in numbers], shape if self.engine == "jax" else None)
            for k, result in zip(numbers, found, strict=True):
                results[k] = result
        return results

    def _sizes(self, samples: Sequence[Sample]) -> Sizes:
        """Room for as many average samples as keep a batch's memory modest."""
        numbers = sum(block.shape.size for block in self.model.network.graph.blocks)
        rows = np.clip(_MOST_NUMBERS // max(numbers, 1), _FEWEST_ROWS, _MOST_ROWS)
        total = totals(samples)
        share = min(rows / max(*total.values(), 1), _MOST_SAMPLES / max(len(samples), 1))
        sizes = {name: padded_size(int(count * share)) for name, count in total.items()}
        # Attention pads every sample to its batch's largest, so one far above the average waits for another.
        typical = {name: total.get(name, 0) // max(len(samples), 1) for name in self.interface.tabled}
        return sizes | {f"{name}.slot": padded_slots(2 * count) for name, count in typical.items()}

    def _arrays(self, samples: Sequence[Sample], sizes: Sizes | None) -> dict[str, Array]:
        scaled = [sample_in_network_units(sample, self.model.network.scalers) for sample in samples]
        arrays = unpadded(self.interface, scaled) if sizes is None else join(self.interface, scaled, sizes)
        with np.errstate(over="ignore"):
            return {
                name: x.astype(self.dtype, copy=False) if x.dtype.kind == "f" else x
                for name, x in arrays.items()
            }

    def _run(self, samples: Sequence[Sample], sizes: Sizes | None) -> list[dict[str, Array]]:
        arrays = self._arrays(samples, sizes)
        outputs = self._forward(arrays)
        results = split(self.interface, arrays, outputs)
        scalers = self.model.network.scalers
        for sample, result in zip(samples, results, strict=True):
            for name in outputs.keys() & scalers.keys():
                result[name] = result_in_data_units(name, result[name], scalers[name], self.interface, sample)
        return results

    def warn_of_not_finite(
        self, samples: Sequence[Sample], results: Sequence[Mapping[str, Array]], where: Callable[[int], str]
    ) -> None:
        """Trace each output's first sample that is not finite to its layer."""
        for name in self.model.outputs:
            bad = [
                k
                for k, result in enumerate(results)
                if name in result and not np.isfinite(result[name]).all()
            ]
            if not bad:
                continue
            cause = self._cause(samples[bad[0]], name)
            count = f"{len(bad):,} of {len(samples):,} samples, first for " if len(samples) > 1 else ""
            message = f"`{name}` is not finite for {count}{where(bad[0])}"
            logging.getLogger("emlpc").warning(
                "%s", explained(self.model, cause, Code.NOT_FINITE_ROWS, message)
            )

    def _cause(self, sample: Sample, output: str) -> Cause | None:
        """None for a sample so large that the tracer, which keeps every value, would fill the memory."""
        per = block_sets(self.model.network.graph)
        numbers = sum(block.shape.size * sample.counts.get(name or "", 1) for block, name in per.items())
        if numbers > _MOST_NUMBERS:
            return None
        arrays = self._arrays([sample], totals([sample]))
        return find_cause(self.model, self.weights, arrays, self.dtype, [output])


def _batches(samples: Sequence[Sample], sizes: Sizes, trim: bool) -> Iterator[tuple[list[int], Sizes]]:
    """The samples' numbers in batches, each with its padded sizes.

    Samples that do not fit alone wait for the next, larger shape. With `trim`, a shape is no larger than
    all of its samples together need.
    """
    waiting = list(range(len(samples)))
    while waiting:
        fits = {k: _fits(samples[k], sizes) for k in waiting}
        chosen = [k for k in waiting if fits[k]]
        waiting = [k for k in waiting if not fits[k]]
        needed = totals([samples[k] for k in chosen])
        shape = {name: min(sizes[name], padded_size(count)) for name, count in needed.items()}
        yield from _filled(samples, chosen, shape if trim else sizes)
        sizes, trim = {name: _GROWTH * max(size, 1) for name, size in sizes.items()}, True


def _fits(sample: Sample, sizes: Sizes) -> bool:
    return all(
        count <= sizes[name] and count <= sizes.get(f"{name}.slot", count)
        for name, count in sample.counts.items()
    )


def _filled(samples: Sequence[Sample], chosen: list[int], sizes: Sizes) -> Iterator[tuple[list[int], Sizes]]:
    batch: list[int] = []
    room = dict(sizes)
    for k in chosen:
        counts = {"batch": 1, **samples[k].counts}
        if any(count > room[name] for name, count in counts.items()):
            yield batch, sizes
            batch, room = [], dict(sizes)
        batch.append(k)
        room = {name: room[name] - count for name, count in counts.items()}
    if batch:
        yield batch, sizes
