"""The inputs and outputs of an ONNX file: flat `x` and `y`, or each under its own name.

With names, a model with sets also takes what ties their elements together, as PyTorch Geometric does:

    S_batch      (S,) for a plain set: each element's sample
    S_index      (2, S) for edges: their sources, and their targets, among the joined elements
    S_shift      (S, lattice vectors) for `neighbours` with a cell
    num_graphs   (): the number of samples
"""

from collections.abc import Mapping
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from emlpc.backends.onnx.graph import FLOAT, INT64, Graph, Signature
from emlpc.diagnostics import Code, Fault
from emlpc.ir import sets
from emlpc.ir.sizes import BATCH, Symbol, unmerged
from emlpc.samples.interface import Interface


class FlatPorts:
    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.graph, self.interface = graph, interface
        sizes = [port.size for port in interface.inputs.values()]
        self.starts = dict(zip(interface.inputs, accumulate(sizes, initial=0), strict=False))
        self.width = sum(sizes)
        self.inputs = {"x": Signature(FLOAT, (BATCH.name, self.width))}
        self.outputs = {"y": Signature(FLOAT, (BATCH.name, sum(p.size for p in interface.outputs.values())))}

    def size(self, symbol: Symbol) -> str:
        return self.graph.node("Shape", "x", end=1)

    def argument(self, name: str) -> str:
        """Labels, whose indices `x` holds as floats. One that is no index goes out of range, and so fails."""
        g, start, port = self.graph, self.starts[name], self.interface.inputs[name]
        columns = g.node("Slice", "x", *(g.integers([k]) for k in (start, start + port.size, 1)))
        whole = g.node("Equal", columns, g.node("Abs", g.node("Round", columns)))
        return g.node("Cast", g.node("Where", whole, columns, g.floats(len(port.labels or ()))), to=INT64)


class NamedPorts:
    def __init__(self, graph: Graph, interface: Interface) -> None:
        self.graph, self.interface = graph, interface
        self.inputs: dict[str, Signature] = {}
        for name, port in interface.inputs.items():
            kind, rows = INT64 if port.labels else FLOAT, port.per or BATCH.name
            if port.default is None:
                self.inputs[name] = Signature(kind, (rows, port.size))
            else:  # one row may serve all
                default = np.array([port.default], np.int64 if port.labels else np.float32)
                self.inputs[name] = Signature(kind, (f"{name}_rows", port.size), default)
        self.outputs = {
            name: Signature(FLOAT, (port.per or BATCH.name, port.size))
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
        elements, _, part = symbol.name.partition(".")
        if part:
            axis = ("table", "slot").index(part)
            return g.node("Shape", self._members(elements), start=axis, end=axis + 1)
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
        g = self.graph
        if port := self.interface.inputs.get(name):
            if port.default is None:
                return name
            rows = self.size(Symbol(port.per) if port.per else BATCH)
            return g.node("Expand", name, g.node("Concat", rows, g.integers([port.size]), axis=0))
        elements, _, part = name.partition(".")
        if part == "table.members":
            return self._members(elements)
        if part in ("source", "target"):
            return g.node("Gather", f"{elements}_index", g.integers(int(part == "target")), axis=0)
        return f"{elements}_batch" if part == "sample" else f"{elements}_shift"

    def _members(self, elements: str) -> str:
        """For `attention`, a row for each sample that has elements: all of them, then its last one again."""
        g, owners = self.graph, f"{elements}_batch"
        zero, one, count = g.integers(0), g.integers(1), g.node("Shape", f"{elements}_batch")
        zeros, ones = g.node("Expand", zero, self.size(BATCH)), g.node("Expand", one, count)
        counts = g.node("ScatterElements", zeros, owners, ones, reduction="add")
        counts = g.node("Compress", counts, g.node("Greater", counts, zero))
        widest = g.node("ReduceMax", g.node("Concat", counts, g.integers([1]), axis=0), keepdims=0)
        counts = g.node("Unsqueeze", counts, g.integers([1]))
        starts = g.node("CumSum", counts, zero, exclusive=1)
        slots = g.node("Min", g.node("Range", zero, widest, one), g.node("Sub", counts, one))
        order = g.node("TopK", owners, count, largest=0)
        return g.node("Gather", order, g.node("Add", starts, slots))


def _structure(interface: Interface) -> Mapping[str, Signature]:
    inputs = {}
    for name, one in interface.sets.items():
        if isinstance(one, sets.Edges):
            inputs[f"{name}_index"] = Signature(INT64, (2, name))
        else:
            inputs[f"{name}_batch"] = Signature(INT64, (name,))
        if isinstance(one, sets.Neighbours) and one.cell:
            vectors = interface.inputs[one.cell].size // interface.inputs[one.position].size
            inputs[f"{name}_shift"] = Signature(FLOAT, (name, vectors))
    return inputs | {"num_graphs": Signature(INT64, ())} if inputs else {}
