"""A padded batch with other values of some inputs. They and the batch may be JAX's tracers."""

from collections.abc import Mapping
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from emlpc.ir.signature import Role, Signature, parsed
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.samples.axes import is_reordered
from emlpc.samples.checking import cell_inputs
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.labels import are_chemical, label_indices
from emlpc.samples.ports import Port


def replaced(interface: Interface, old: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays, with these values of inputs. Points are moved as the batch's own were."""
    arrays = dict(old)
    moved = [owner for role, owner in map(parsed, old) if role is Role.MOVED]
    if set(moved) - set(interface.inputs) and set(values) & set(cell_inputs(interface)):
        for key in moved:  # atoms that were moved by the old cell's vectors go back
            arrays[key], arrays[Role.MOVED.of(key)] = old[key] + old[Role.MOVED.of(key)], 0 * old[key]
    for name, value in values.items():
        if name not in interface.inputs:
            raise SampleError(f"the model has no input `{name}`", f"it has {', '.join(interface.inputs)}")
        port, value = interface.inputs[name], value if hasattr(value, "shape") else np.asarray(value)
        rows = _rows(name, port, _indices(name, port, value) if port.labels else value)
        xp, padded = rows.__array_namespace__(), len(old[name])
        if len(rows) not in (1, padded):
            # Under `jit`, a batch that is an argument does not show how many of its rows are real.
            is_known = all(isinstance(x, np.ndarray) for x in old.values())
            real = Signature(interface).real_rows(old)[Symbol(port.per or BATCH)].sum() if is_known else None
            if len(rows) > padded or real not in (None, len(rows)):
                counts = (
                    f"{padded} with its padding" if real is None else f"{real}, or {padded} with its padding"
                )
                raise SampleError(f"`{name}` has {len(rows)} rows, but the batch has {counts}")
            rows = xp.pad(rows, [(0, padded - len(rows)), (0, 0)])
        rows = xp.broadcast_to(rows if port.labels else rows * 1.0, old[name].shape)
        arrays[name] = rows - arrays[Role.MOVED.of(name)] if name in moved else rows
    return arrays


def _rows(name: str, port: Port, value: Any) -> Any:
    """The value as (rows, size). Its last axes must make up one row, unless it is flat."""
    sizes = list(accumulate(reversed(value.shape), mul, initial=1))
    is_flat = value.ndim == 1 and value.size % port.size == 0
    fits = port.size in sizes and not is_reordered(
        value.shape[value.ndim - sizes.index(port.size) :], port.axes
    )
    if value.dtype.kind == "c" or not (is_flat or fits):
        found = f"{value.dtype} of the shape {tuple(value.shape)}"
        raise SampleError(
            f"`{name}` is `{port.rep}`, with {port.size} real numbers in a row, but this is {found}"
        )
    return value.reshape(-1, port.size)


def _indices(name: str, port: Port, value: Any) -> np.ndarray:
    """Labels are given as a sample gives them, so they cannot be traced."""
    assert port.labels
    labels = np.atleast_1d(np.asarray(value))
    indices = label_indices(labels, port.labels, are_chemical(name, port.labels))
    wrong = (indices < 0) | np.isin(indices, [port.labels.index(label) for label in port.untrained])
    if wrong.any():
        raise SampleError(f"`{name}` has {labels[wrong][0].item()!r}, which is no label that the model knows")
    return indices
