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
from emlpc.diagnostics import Code, Fault
from emlpc.ir import sets
from emlpc.ir.signature import Role, parsed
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
        if symbol.part:
            axis = (Part.TABLE, Part.SLOT).index(symbol.part)
            return g.node("Shape", self._members(symbol.owner), start=axis, end=axis + 1)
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
            case Role.MEMBERS:
                return self._members(owner)
            case Role.SAMPLE if owner in self.interface.nonempty:  # the mean of no points has no place
                fewest = g.node("ReduceMin", self._counts(owner))
                return g.node(
                    "Where",
                    g.node("Less", fewest, g.integers(1)),
                    g.integers(_NO_INDEX),
                    self._index(f"{owner}_batch"),
                )
            case Role.SAMPLE:
                return self._index(f"{owner}_batch")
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

    def _counts(self, elements: str) -> str:
        """Return the number of elements in each sample."""
        g, owners = self.graph, self._index(f"{elements}_batch")
        zeros = g.node("Expand", g.integers(0), self.size(BATCH))
        ones = g.node("Expand", g.integers(1), self.size(Symbol(elements)))
        return g.node("ScatterElements", zeros, owners, ones, reduction="add")

    def _members(self, elements: str) -> str:
        """Return `signature.member_table`, with a row for each sample that has elements."""
        g, owners, count = self.graph, f"{elements}_batch", self.size(Symbol(elements))
        zero, one, counts = g.integers(0), g.integers(1), self._counts(elements)
        counts = g.node("Compress", counts, g.node("Greater", counts, zero))
        widest = g.node("ReduceMax", g.node("Concat", counts, g.integers([1]), axis=0), keepdims=0)
        counts = g.node("Unsqueeze", counts, g.integers([1]))
        starts = g.node("CumSum", counts, zero, exclusive=1)
        slots = g.node("Min", g.node("Range", zero, widest, one), g.node("Sub", counts, one))
        order = g.node("TopK", owners, count, largest=0)
        return g.node("Gather", order, g.node("Add", starts, slots))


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
