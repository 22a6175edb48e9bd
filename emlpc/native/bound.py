"""A model without sets, bound to its weights: a function of NumPy arrays that is quick to call on one row."""

import ctypes
import threading
from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.calling import flat_sizes, named_inputs
from emlpc.backends.interface import flat_columns, interface_of
from emlpc.ir import build
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler, loses_digits
from emlpc.ir.signature import REAL
from emlpc.ir.sizes import BATCH
from emlpc.loops.plan.simplify import Results
from emlpc.native.function import aligned_empty
from emlpc.native.network import NativeNetwork
from emlpc.samples.columns import Samples
from emlpc.samples.origins import centred, moved
from emlpc.samples.scaling import to_data, to_network

_NEAR = 16  # a shift of up to so many times its scale costs float32 only a few bits


class BoundModel:
    """A function from (..., size) to (..., size), or from a dict to a dict, as `apply` is.

    Threads may share it. Where float32 would lose digits to an origin, an offset or a scale, those are taken
    out in float64, as `predict` does. That outlasts one row's whole work, so one row is computed in float64.
    """

    def __init__(
        self, graph: BlockGraph, scalers: Mapping[str, Scaler], weights: Mapping[str, Array], dtype: str
    ) -> None:
        self._interface = interface = interface_of(graph)
        self._inputs, self._scalers = interface.inputs, scalers
        self._input_columns, self._output_columns = map(flat_columns, [interface.inputs, interface.outputs])
        self._size = sum(port.size for port in interface.inputs.values())
        network = partial(NativeNetwork, graph, weights=weights, results=_side_by_side)
        self._unscaled = network(dtype) if dtype == "float32" and _needs_float64(graph, scalers) else None
        self._network = network("float64" if self._unscaled else dtype, scalers=scalers)
        has_labels = any(port.labels for port in interface.inputs.values())
        self._one_row_shapes = () if has_labels else ((self._size,), (1, self._size))
        self._own = threading.local()

    def __call__(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.shape in self._one_row_shapes and x.dtype.kind == "f":
            try:
                row, run, results = self._own.call
            except AttributeError:
                row, run, results = self._own.call = self._one_row_call()
            row[...] = x
            run()
            return results[x.ndim].copy()
        if not isinstance(x, Mapping):
            flat_sizes(self._inputs, (x := _real(x)).shape)
            parts = {name: x[..., columns] for name, columns in self._input_columns.items()}
            return self._rows(parts, x.shape[:-1])
        parts = named_inputs(self._inputs, x, partial(_real, kinds="biufc"))
        leading, *others = {part.shape[:-1] for part in parts.values()}
        if others:
            leading = np.broadcast_shapes(leading, *others)
            parts = {name: np.broadcast_to(part, (*leading, part.shape[-1])) for name, part in parts.items()}
        y = self(np.concatenate([*parts.values()], -1)) if prod(leading) == 1 else self._rows(parts, leading)
        return {name: y[..., columns] for name, columns in self._output_columns.items()}

    def _one_row_call(self) -> tuple[Array, partial[int], dict[int, Array]]:
        """The array that it reads, the call itself, and its result with one axis and with two."""
        [function] = self._network.forms({BATCH: 1})
        row = aligned_empty([1, self._size], function.dtype)
        inputs = {name: row[:, columns] for name, columns in self._input_columns.items()}  # read in place
        self._own.bound = bound = function.bound(inputs, {BATCH: 1})  # it owns the memory
        run = partial(function.library.run_in_team, function.library.model_run, ctypes.byref(bound.call))
        return row, run, {1: bound.results["y"][0], 2: bound.results["y"]}

    def _rows(self, parts: Mapping[str, Array], leading: tuple[int, ...]) -> Array:
        """A row whose label is not an index of one gives NaN."""
        count = prod(leading)
        inputs = {name: part.reshape(count, part.shape[-1]) for name, part in parts.items()}
        is_valid = np.ones(count, bool)
        for name, port in self._inputs.items():
            if port.labels:
                known = np.isin(inputs[name], np.arange(len(port.labels)))
                inputs[name] = np.where(known, inputs[name], 0).astype(np.int32)
                is_valid &= known.all(1)
        if self._unscaled and count:
            y = self._converted(self._unscaled, Samples(count, inputs, dict.fromkeys(inputs), {}))
        else:
            y = self._network({REAL: is_valid, **inputs})["y"]
        if not is_valid.all():
            y[~is_valid] = np.nan
        return y.reshape(*leading, y.shape[1])

    def _converted(self, network: NativeNetwork, samples: Samples) -> Array:
        """Run the network without scalers, between the conversions that `predict` makes."""
        units, outputs = (network.graph, self._scalers), self._interface.outputs
        near, origins = centred(self._interface, samples)
        y = network({name: to_network(*units, name, x, samples) for name, x in near.columns.items()})["y"]
        found = {k: to_data(*units, k, y[:, at], samples, False) for k, at in self._output_columns.items()}
        results = moved(outputs, Samples(samples.size, found, dict.fromkeys(found), {}), origins, 1)
        return np.concatenate([results.columns[name] for name in outputs], 1)


def _needs_float64(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> bool:
    far = (one.offsets or (np.abs(one.shift) > _NEAR * one.scale).any() for one in scalers.values())
    return any(far) or any(port.point for port in graph.inputs.values()) or bool(loses_digits(graph, scalers))


def _real(values: Any, kinds: str = "biuf") -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in kinds:
        raise ValueError(f"inputs are real numbers, not {array.dtype}")
    return array


def _side_by_side(program: Program) -> Results:
    return {"y": build.concat(list(program.outputs.values()), 1)}
