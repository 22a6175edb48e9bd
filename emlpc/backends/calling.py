"""What the runtimes of JAX and PyTorch share: their tables, and the checks of a call. Packages carry a copy.

Where a function takes `xp`, that is `numpy`, `jax.numpy` or `torch`.
"""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from emlpc.samples.axes import is_reordered
from emlpc.samples.ports import Port

Arrays = Mapping[str, Any]
Ports = Mapping[str, Port]


class Weight(NamedTuple):
    """A weight has the shape (copies in, basis elements, copies out), and is drawn from N(mean, scale²)."""

    shape: tuple[int, ...]
    scale: float
    mean: float = 0.0


def read(name: str) -> bytes:
    return Path(__file__).with_name(name).read_bytes()


def unzipped(archive: bytes) -> dict[str, np.ndarray]:
    with np.load(BytesIO(archive)) as arrays:
        return dict(arrays)


def load(name: str) -> dict[str, np.ndarray]:
    return unzipped(read(name))


def flat_sizes(ports: Ports, shape: Sequence[int]) -> list[int]:
    """Return the inputs' sizes, after checking that a flat x of this shape holds them."""
    sizes = [port.size for port in ports.values()]
    if len(shape) == 0 or shape[-1] != sum(sizes):
        reps = " + ".join(port.rep for port in ports.values())
        raise ValueError(f"the input is `{reps}`, of size {sum(sizes)}, but x has the shape {tuple(shape)}")
    return sizes


def named_inputs(ports: Ports, x: Arrays, as_array: Callable[[Any], Any], xp: Any = np) -> dict[str, Any]:
    """Return each input from a dict, or else its default, after checking its size."""
    defaults = {name: port.default for name, port in ports.items() if port.default}
    if {*x, *defaults} != set(ports):
        raise ValueError(f"the inputs are {list(ports)}, but x has {list(x)}")
    given = {name: as_array(x[name] if name in x else defaults[name]) for name in ports}
    return {name: _as_rows(name, port, given[name], xp) for name, port in ports.items()}


def _as_rows(name: str, port: Port, x: Any, xp: Any) -> Any:
    """Return x as (..., size). Complex numbers and a connection's matrices may come with their own axes."""
    shape = x.shape
    if is_complex := "complex" in str(x.dtype):
        if not port.is_complex:
            raise ValueError(f"the input {name!r} is `{port.rep}`, which holds real numbers, not {x.dtype}")
        x = xp.stack([x.real, x.imag], -1)
    if x.ndim and x.shape[-1] == port.size:
        return x
    for k in reversed(range(x.ndim)) if is_complex or port.links else ():
        if prod(x.shape[k:]) == port.size and not is_reordered(x.shape[k:], port.axes):
            return x.reshape(*x.shape[:k], port.size)
    raise wrong_shape(name, port, shape)


def wrong_shape(name: str, port: Port, shape: Sequence[int]) -> ValueError:
    axes = f" and with the axes {port.axes}" if port.axes else ""
    wanted = f"`{port.rep}`, of size {port.size}{axes}"
    return ValueError(f"the input {name!r} is {wanted}, but has the shape {tuple(shape)}")


def scatter_table(indices: np.ndarray, size: int, spare: int) -> np.ndarray:
    """Return a column for each of `size` places, with every j for which `indices[j]` is that place."""
    counts, order = np.bincount(indices, minlength=size), np.argsort(indices, kind="stable")
    table = np.full((counts.max(), size), spare)
    table[np.arange(len(order)) - (np.cumsum(counts) - counts)[indices[order]], indices[order]] = order
    return table


class Origin:
    """How to move a sample to one of its own points in float64, so that rounding keeps their differences.

    A model of `Point`s is equivariant under one shift for each size of fibre. An origin holds those shifts
    end to end.

    picks     the inputs, each with some of its columns, that make up the origin
    columns   for each port of points, the entry of the origin that moves each of its columns
    """

    def __init__(self, inputs: Ports, outputs: Ports) -> None:
        self.picks: list[tuple[str, list[int]]] = []
        self.columns: dict[str, list[int]] = {}
        starts: dict[int, int] = {}
        for name, port in [*inputs.items(), *outputs.items()]:
            entries: dict[int, int] = {}
            for size, places in port.points:
                if size not in starts:
                    starts[size] = sum(starts)
                    self.picks.append((name, list(places[:size])))
                entries |= {place: starts[size] + k % size for k, place in enumerate(places)}
            if entries:  # a lattice repeats them for each cell
                self.columns[name] = [entries[k % len(entries)] for k in range(port.size)]

    def of(self, inputs: Arrays, xp: Any) -> Any:
        """Return the origins, (..., entries), of inputs that have one row for each sample."""
        return xp.concatenate([inputs[name][..., places] for name, places in self.picks], -1)

    def moved(self, arrays: Arrays, shift: Callable[[str], Any]) -> dict[str, Any]:
        """Add to each array of points what `shift` gives for its name: an origin for each row."""
        columns = self.columns
        return {k: x + shift(k)[..., columns[k]] if k in columns else x for k, x in arrays.items()}
