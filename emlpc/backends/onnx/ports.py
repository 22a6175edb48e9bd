"""The inputs and outputs of an ONNX file: flat `x` and `y`, or each under its own name.

With names, a model with sets also takes what ties their elements together, as PyTorch Geometric does:

    S_batch      (S,) for a plain set: each element's sample
    S_index      (2, S) for edges: their sources, and their targets, among the joined elements
    S_shift      (S, lattice vectors) for `neighbours` with a cell
    num_graphs   (): the number of samples
"""

from collections.abc import Mapping
from functools import partial, reduce

import numpy as np

from emlpc.backends.interface import flat_columns
from emlpc.backends.onnx.graph import FLOAT, INT64, Declared, Graph
from emlpc.backends.onnx.segments import Places
from emlpc.diagnostics import Code, Fault
from emlpc.ir import sets
from emlpc.ir.signature import END_ROLES, IMAGES, Role, parsed, probe_slots
from emlpc.ir.sizes import BATCH, Part, Symbol, unmerged
from emlpc.samples.interface import Interface

_NO_INDEX = 2**31 - 1


class FlatPorts:
    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.graph, self.interface = graph, interface
        self.starts = {name: columns.start for name, columns in flat_columns(interface.inputs).items()}
        self.width = sum(port.size for port in interface.inputs.values())
        self.inputs = {"x": Declared(FLOAT, (BATCH.name, self.width))}
        self.outputs = {"y": Declared(FLOAT, (BATCH.name, sum(p.size for p in interface.outputs.values())))}

    def size(self, symbol: Symbol) -> str:
        return self.graph.node("Shape", "x", end=1)

    def argument(self, name: str) -> str:
        """Return labels, whose indices `x` holds as floats. One that is no index goes out of range."""
        g, start, port = self.graph, self.starts[name], self.interface.inputs[name]
        columns = g.node("Slice", "x", *(g.integers([k]) for k in (start, start + port.size, 1)))
        whole = g.node("Equal", columns, g.node("Abs", g.node("Round", columns)))
        return g.node("Cast", g.node("Where", whole, columns, g.floats(len(port.labels or ()))), to=INT64)


class NamedPorts:
    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.graph, self.interface = graph, interface
        self.inputs: dict[str, Declared] = {}
        for name, port in interface.inputs.items():
            kind, rows = INT64 if port.labels else FLOAT, port.per or BATCH.name
            if port.default is None:
                self.inputs[name] = Declared(kind, (rows, port.size))
            else:  # one row may serve all
                default = np.array([port.default], np.int64 if port.labels else np.float32)
                self.inputs[name] = Declared(kind, (f"{name}_rows", port.size), default)
        self.outputs = {
            name: Declared(FLOAT, (port.per or BATCH.name, port.size))
            for name, port in interface.outputs.items()
        }
        for name, signature in _structure(interface).items():
            if name in self.inputs or name in self.outputs:
                raise Fault(Code.INTERFACE, f"the ONNX file needs the name `{name}` for itself", "rename it")
            self.inputs[name] = signature

    def size(self, symbol: Symbol) -> str:
        g = self.graph
        if (factors := unmerged(symbol)) != [symbol]:
            sizes = (self.size(n) if isinstance(n, Symbol) else g.integers([n]) for n in factors)
            return reduce(partial(g.node, "Mul"), sizes)
        if symbol == probe_slots(symbol.owner):
            return g.node("Shape", self._seeds(symbol.owner), start=1)
        if symbol.part:
            is_edges = isinstance(self.interface.sets[symbol.owner], sets.Edges)
            table = self.argument((Role.TILE_EDGES if is_edges else Role.MEMBERS).of(symbol.owner))
            axis = int(symbol.part is Part.SLOT)
            return g.node("Shape", table, start=axis, end=axis + 1)
        if symbol != BATCH:
            is_edges = isinstance(self.interface.sets[symbol.name], sets.Edges)
            return (
                g.node("Shape", f"{symbol}_index", start=1)
                if is_edges
                else g.node("Shape", f"{symbol}_batch")
            )
        if self.interface.sets:
            return g.node("Unsqueeze", "num_graphs", g.integers([0]))
        required = [name for name, port in self.interface.inputs.items() if port.default is None]
        return g.node("Shape", [*required, *self.interface.inputs][0], end=1)

    def argument(self, name: str) -> str:
        g, (role, owner) = self.graph, parsed(name)
        match role:
            case Role.INPUT:
                port = self.interface.inputs[name]
                rows = self._with_rows(name, Symbol(port.per or BATCH), port.size, port.default is not None)
                return self._index(rows) if port.labels else rows
            case Role.SHIFT:
                return self._with_rows(
                    f"{owner}_shift", Symbol(owner), int(self.inputs[f"{owner}_shift"].shape[1])
                )
            case Role.REVERSE:
                return self._opposites(owner)
            case Role.SEED:
                return self._seeds(owner)
            case Role.MEMBERS:
                return self._members(owner)
            case Role.SAMPLE if owner in self.interface.nonempty:  # the mean of no points has no place
                fewest = g.node("ReduceMin", self._elements(owner).counts)
                return g.node(
                    "Where",
                    g.node("Less", fewest, g.integers(1)),
                    g.integers(_NO_INDEX),
                    self._index(f"{owner}_batch"),
                )
            case Role.SAMPLE:
                return self._index(f"{owner}_batch")
            case Role.REAL:
                return g.node("Expand", g.floats(1), self.size(BATCH))
            case Role.TILE_EDGES | Role.TILE_TARGET:
                return self._edges(owner, "target").tiles()[role is Role.TILE_TARGET]
            case Role.TILE_SOURCES | Role.TILE_TARGETS:  # a spare slot points past the end, as no edge may
                ends = self._edges(owner, "source" if role is Role.TILE_SOURCES else "target")
                checked = g.node("Gather", ends.numbers(ends.size), ends.index)
                listed = g.node("Concat", checked, ends.size, axis=0)
                return g.node("Gather", listed, self.argument(Role.TILE_EDGES.of(owner)))
        assert role in END_ROLES.values(), role
        return g.node("Gather", self._index(f"{owner}_index"), g.integers(int(role is Role.TARGET)), axis=0)

    def _with_rows(self, name: str, rows: Symbol, columns: int, repeats: bool = False) -> str:
        """Reshape an input, so that a wrong number of rows fails. If it `repeats`, one row may serve."""
        g = self.graph
        shape = g.node("Concat", self.size(rows), g.integers([columns]), axis=0)
        return g.node("Reshape", g.node("Expand", name, shape) if repeats else name, shape, allowzero=1)

    def _index(self, given: str) -> str:
        """ONNX counts a negative index from the end. Send it out of range instead, so that it fails."""
        g = self.graph
        return g.node("Where", g.node("Less", given, g.integers(0)), g.integers(_NO_INDEX), given)

    def _samples(self, name: str) -> str:
        """Return the sample of each element or edge."""
        if isinstance(edges := self.interface.sets[name], sets.Edges):
            return self.graph.node("Gather", self._samples(edges.target), self.argument(Role.TARGET.of(name)))
        return self._index(f"{name}_batch")

    def _seeds(self, name: str) -> str:
        """Return each element's place in its sample, one-hot."""
        g, places = self.graph, self._elements(name)
        ranks = g.node("Sub", g.order(places.order), g.node("Gather", places.starts, places.index))
        return g.node("Cast", g.node("Equal", places.column(ranks), places.numbers(places.longest)), to=FLOAT)

    def _opposites(self, name: str) -> str:
        """Return `signature.opposite_edges`. An edge without an opposite gets an index out of range."""
        g, gather = self.graph, partial(self.graph.node, "Gather")
        source, target = (self.argument(role.of(name)) for role in (Role.SOURCE, Role.TARGET))
        image = g.node("Sub", source, source)
        for k in range(int(self.inputs[f"{name}_shift"].shape[1]) if f"{name}_shift" in self.inputs else 0):
            column = g.node(
                "Cast", gather(self.argument(Role.SHIFT.of(name)), g.integers(k), axis=1), to=INT64
            )
            image = g.node("Add", g.node("Mul", image, g.integers(IMAGES)), column)
        keys = [
            (own, g.node("Add", g.node("Mul", second, g.integers(2**31)), first))
            for own, first, second in [(image, source, target), (g.node("Neg", image), target, source)]
        ]
        orders = [gather(g.order(own), g.order(gather(ends, g.order(own)))) for own, ends in keys]
        found = gather(orders[1], g.order(orders[0]))
        is_right = g.node("And", *(g.node("Equal", a, gather(b, found)) for a, b in zip(*keys, strict=True)))
        return g.node("Where", is_right, found, g.integers(_NO_INDEX))

    def _elements(self, name: str) -> Places:
        return Places(self.graph, self._samples(name), self.size(BATCH))

    def _edges(self, name: str, end: sets.End) -> Places:
        there = Symbol(sets.set_at(self.interface.sets[name], end))
        return Places(self.graph, self.argument(END_ROLES[end].of(name)), self.size(there))

    def _members(self, name: str) -> str:
        """Return `signature.member_table`, with a row for each sample that has elements."""
        g, places = self.graph, self._elements(name)
        is_kept = g.node("Greater", places.counts, g.integers(0))
        starts, counts = (
            places.column(g.node("Compress", x, is_kept)) for x in (places.starts, places.counts)
        )
        slots = g.node("Min", places.numbers(places.longest), g.node("Sub", counts, g.integers(1)))
        return g.node("Gather", places.order, g.node("Add", starts, slots))


def _structure(interface: Interface) -> Mapping[str, Declared]:
    inputs = {}
    for name, one in interface.sets.items():
        if isinstance(one, sets.Edges):
            inputs[f"{name}_index"] = Declared(INT64, (2, name))
        else:
            inputs[f"{name}_batch"] = Declared(INT64, (name,))
        if isinstance(one, sets.Neighbours) and one.cell:
            vectors = interface.inputs[one.cell].size // interface.inputs[one.position].size
            inputs[f"{name}_shift"] = Declared(FLOAT, (name, vectors))
    return inputs | {"num_graphs": Declared(INT64, ())} if inputs else {}
