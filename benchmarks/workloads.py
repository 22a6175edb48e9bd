"""Any program with random weights and made-up data, small or large. It imports no framework."""

from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.ir.sets import Neighbours
from emlpc.ir.signature import first_weights
from emlpc.native.jobs import numbers_in
from emlpc.samples.columns import Samples
from emlpc.samples.joining import samples_of, with_their_edges
from emlpc.symmetries import as_given, random_sample

_ROOT = Path(__file__).parents[1]
_FOLDERS = _ROOT / "benchmarks" / "programs", _ROOT / "examples"

_MOST_ROWS, _MOST_NUMBERS = 20_000, 2**24  # of a large input without sets, and in all its blocks
_BATCHES = {"small": 8, "large": 500}  # rows of a step
_SAMPLES = {"small": (1, 9), "large": (4, 125)}  # with sets: their number, and the elements of each
_PROBED_SAMPLES = _SAMPLES | {"large": (32, 13)}  # a divergence takes a pass for each element
_DRAWN = 32  # rows, which the others repeat
_SPACING = 0.4  # of the cutoff, as between the atoms of a solid


def programs() -> dict[str, Path]:
    paths = (path for folder in _FOLDERS for path in sorted(folder.glob("*.emlp")))
    return {path.stem: path for path in paths if "\nmodel " in "\n" + path.read_text("utf-8")}


class Workload:
    """`program` is a name or a path, with any parameters after it, as in `cloud,n=100`; or a checkpoint.

    Without sets, a small input is one row. A stress is left out, since the samples have no cell.
    """

    def __init__(self, program: str, size: str) -> None:
        name, *defines = program.split(",")
        if name.endswith(".safetensors"):
            model, trained = emlpc.load(name)
        else:
            model, trained = (
                emlpc.compile(programs().get(name, name), **dict(x.split("=") for x in defines)),
                {},
            )
        has_stress = "cell" in model.inputs and "stress" in model.outputs
        self.model = model.only(*model.outputs.keys() - {"stress"}) if has_stress else model
        self.graph, self.interface = self.model.network.graph, interface_of(self.model.network.graph)
        weights = trained or first_weights(self.graph.weights, 0)
        self.weights = {name: np.asarray(weights[name], np.float32) for name in self.graph.weights}
        self._rng = np.random.default_rng(0)
        counts = _PROBED_SAMPLES if self.interface.probed else _SAMPLES
        self.rows, elements = counts[size] if self.interface.sets else (1, 0)
        self._drawn = [self._sample(elements) for _ in range(self.rows if elements else _DRAWN)]
        self.samples = [as_given(self.graph, sample) for sample in self._drawn]
        self.batch = self.rows
        if not self.interface.sets:
            many = int(np.clip(_MOST_NUMBERS // self.numbers, _BATCHES["small"], _MOST_ROWS))
            self.rows, self.batch = many if size == "large" else 1, min(many, _BATCHES[size])

    @cached_property
    def numbers(self) -> float:
        """In all the blocks of one sample."""
        first = samples_of(self.interface, self.samples[:1]) if self.interface.sets else None
        rows = {name: first.rows(name) for name in self.interface.sets} if first else {}
        return numbers_in(self.graph, 1, rows)

    def inputs(self, rows: int) -> Any:
        """What `predict` takes."""
        if self.interface.sets:
            return [self.samples[k % len(self.samples)] for k in range(rows)]
        return {name: _repeated([x[name] for x in self.samples], rows) for name in self.model.inputs}

    def flat(self, rows: int) -> np.ndarray:
        """What `bind` and the packages take without sets."""
        drawn = [np.concatenate([x[name] for name in self.model.inputs]) for x in self._drawn]
        return _repeated(drawn, rows).astype(np.float32)

    def labelled(self, rows: int) -> Any:
        """What `fit` takes."""
        data, ports = self.inputs(rows), self.interface.outputs
        samples = samples_of(self.interface, data) if self.interface.sets else Samples(rows, {}, {}, {})
        targets = {
            name: self._rng.choice(port.labels, (samples.rows(port.per), port.size // len(port.labels)))
            if port.labels
            else self._rng.normal(size=(samples.rows(port.per), port.size))
            for name, port in ports.items()
        }
        if not self.interface.sets:
            return data | targets
        found = Samples(rows, targets, {name: port.per for name, port in ports.items()}, samples.offsets)
        found = with_their_edges(self.interface, found, samples)
        return [x | y for x, y in zip(data, found.as_dicts(), strict=True)]

    def _sample(self, elements: int) -> dict[str, np.ndarray]:
        sample = random_sample(self.model, self._rng, elements)
        for one in self.interface.sets.values():
            if isinstance(one, Neighbours):
                size = sample[one.position].shape[1]
                grid = np.indices([ceil(elements ** (1 / size) - 1e-9)] * size).reshape(size, -1).T[:elements]
                sample[one.position] = (
                    _SPACING * one.cutoff * (grid + 0.1 * self._rng.normal(size=grid.shape))
                )
                sample |= {one.cell: 0 * sample[one.cell]} if one.cell else {}
        return sample


def _repeated(drawn: list[np.ndarray], rows: int) -> np.ndarray:
    values = np.resize(drawn, (rows, np.size(drawn[0])))
    return values.astype(np.float32) if values.dtype.kind == "f" else values
