"""A native call that is set up once for a structure, and repeated while only its atoms and its cell move.

Reading a structure, joining it as a batch and converting its units take longer than a small model does.
"""

from collections.abc import Collection
from math import hypot, isfinite
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.inference.running import Runner
from emlpc.ir.scalers import IDENTITY
from emlpc.ir.sets import Edges, Nearest, Neighbours
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Symbol
from emlpc.native.function import BoundCall, Function
from emlpc.samples.columns import Samples
from emlpc.samples.edges import EdgeList
from emlpc.samples.interface import Interface
from emlpc.samples.joining import arrays_of
from emlpc.samples.scaling import to_network
from emlpc.samples.searching import Search

_LARGEST = 1e18  # of a coordinate, so that float32 holds it in any units
_FAR_CELLS = 8  # atoms that have diffused further apart lose digits, unless they are wrapped first


def geometry(interface: Interface) -> tuple[str | None, str | None]:
    """The inputs that take a structure's positions and its cell."""
    names = {name.lower(): name for name in interface.inputs}
    return names.get("position"), names.get("cell")


def can_move(interface: Interface, is_periodic: bool) -> bool:
    """Whether a move changes only those inputs and the `neighbours`, and needs no new check of the images."""
    if interface.reversed or interface.probed:  # their indices follow from the edges
        return False
    position, cell = geometry(interface)
    searches = [one for one in interface.sets.values() if isinstance(one, Neighbours | Nearest)]
    cells = [cell] if is_periodic else [cell, None]
    if not all(isinstance(x, Neighbours) and x.position == position and x.cell in cells for x in searches):
        return False
    if is_periodic and not cell:
        return False
    per_edges = [isinstance(interface.sets.get(port.per or ""), Edges) for port in interface.outputs.values()]
    others = [*interface.outputs.values(), *(x for name, x in interface.inputs.items() if name != position)]
    return bool(position) and not any(per_edges) and not any(port.points for port in others)


class Moving:
    """Called with the atoms, it gives these `outputs` in the data's units. `sample` is their first state.

    It gives None for anything out of the ordinary, which the `runner` itself then mends or explains.
    """

    def __init__(self, runner: Runner, sample: Samples, outputs: Collection[str], search: Search) -> None:
        self._runner, self._sample, self._search = runner, sample, search
        interface, units = runner.interface, runner.units
        position, self._cell_name = geometry(interface)
        self._position_name = position or ""
        self._is_point = bool(interface.inputs[self._position_name].points)
        self._searches = [
            (Symbol(k), one) for k, one in interface.sets.items() if isinstance(one, Neighbours)
        ]
        ends = Role.SOURCE, Role.TARGET, Role.SHIFT
        self._edge_keys = {name: [role.of(name) for role in ends] for name, _ in self._searches}

        self._arrays, _ = runner.network.arranged(arrays_of(interface, runner.for_network(sample)[0]))
        self._sizes = runner.network.signature.sizes(self._arrays)
        for name in filter(None, [position, self._cell_name]):  # these are written in place
            self._arrays[name] = np.array(self._arrays[name], runner.dtype, order="C")
        ports = {name: interface.outputs[name] for name in outputs}
        zeros = {name: np.zeros((sample.rows(port.per), port.size)) for name, port in ports.items()}
        self._units = [
            (name, ports[name].per, zero, np.resize(units.scalers.get(name, IDENTITY).scale, zero.shape[1]))
            for name, zero in units.to_data(zeros, sample, {}).columns.items()
        ]
        self._calls: dict[Function, BoundCall] = {}
        self._box, self._cell, self._extent = b"", np.zeros(0), 0.0

    def __call__(self, atoms: Any) -> dict[str, Array] | None:
        position, box = atoms.positions, atoms.cell.array
        if not len(position) or (box.tobytes() != self._box and not self._take_cell(box, atoms.pbc)):
            return None
        low, high = np.minimum.reduce(position), np.maximum.reduce(position)
        if not hypot(*low.tolist(), *high.tolist()) < _LARGEST:
            return None
        if self._extent < np.inf and (high - low).max() > self._extent:
            return None
        self._write(self._position_name, position - 0.5 * (low + high) if self._is_point else position)
        for edges, one in self._searches:
            cell = self._cell if one.cell else None
            self._take_edges(edges, self._search(one, position, cell, Limit.EDGES.current))

        results, found = self._runner.network.call(self._attempt, self._sizes), {}
        for name, per, zero, scale in self._units:
            values = zero + scale * results[name]
            if not isfinite(np.vdot(values, values)):
                return None
            found[name] = values if per else values[0]
        return found

    def _take_cell(self, box: Array, pbc: Array) -> bool:
        cell = box * pbc[:, None]
        if not np.abs(box).max() < _LARGEST or (cell.any(1) != pbc).any():
            return False
        self._box, self._cell = box.tobytes(), cell
        self._extent = _FAR_CELLS * np.abs(cell).max() or np.inf
        if self._cell_name:
            self._write(self._cell_name, cell.reshape(1, 9))
        return True

    def _write(self, name: str, values: Array) -> None:
        units = self._runner.units
        self._arrays[name][...] = to_network(units.graph, units.scalers, name, values, self._sample)

    def _take_edges(self, name: Symbol, edges: EdgeList) -> None:
        """A Verlet list writes each step's edges to the same place, until it is made again."""
        keys = self._edge_keys[name]
        if edges.source.base is None or edges.source.base is not self._arrays[keys[0]].base:
            self._calls.clear()
        self._arrays.update((key, x) for key, x in zip(keys, edges, strict=True) if x is not None)
        self._sizes[name] = len(edges.source)

    def _attempt(self, function: Function) -> dict[str, Array]:
        if function not in self._calls:
            self._calls[function] = function.bound(self._arrays, self._sizes)  # it reads them in place
        return self._calls[function].resized(self._sizes)()
