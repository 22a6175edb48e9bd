"""A block graph's inputs, outputs and sets, as a caller sees them."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from emlpc.backends.port_layout import point_fibres, written_axes
from emlpc.ir import blocks
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.probes import probed_sets
from emlpc.ir.sets import Lattice
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port


@lru_cache(maxsize=16)
def interface_of(graph: BlockGraph) -> Interface:
    inputs = {
        name: _port(graph, port, 1 if port.labels else port.size) for name, port in graph.inputs.items()
    }
    outputs = {name: _port(graph, port, port.size) for name, port in graph.outputs.items()}
    varying = {name: one for name, one in graph.sets.items() if not isinstance(one, Lattice)}
    attending = {block.op.per for block in graph.blocks if isinstance(block.op, blocks.Attend)}
    tabled = tuple(name for name in varying if name in attending)
    turned = sorted({block.op.per for block in graph.blocks if isinstance(block.op, blocks.Reverse)})
    return Interface(inputs, outputs, varying, graph.nonempty, tabled, tuple(turned), probed_sets(graph))


def flat_columns(ports: Mapping[str, Port]) -> dict[str, slice]:
    """Return each port's place in a row of the flat layout."""
    ends = pairwise([0, *accumulate(port.size for port in ports.values())])
    return {name: slice(*pair) for name, pair in zip(ports, ends, strict=True)}


def _port(graph: BlockGraph, port: blocks.Port, columns: int) -> Port:
    """Describe a port of so many columns an element. A lattice's cells all lie in their sample's row."""
    sizes, rep = graph.cells(port), f"OneOf({port.size})" if port.labels else port.rep
    cells = prod(sizes)
    own = (port.size // port.links.columns, port.links.columns) if port.links else written_axes(port)
    axes = tuple(n for n in (*sizes, *(() if port.labels else own)) if n > 1)
    return Port(
        rep=f"{rep} per lattice({', '.join(map(str, sizes))})" if sizes else rep,
        size=cells * columns,
        per=None if sizes else port.per,
        labels=port.labels,
        default=None if port.default is None else tuple(np.tile(port.default, cells).tolist()),
        axes=axes if len(axes) > 1 else (),
        points=point_fibres(port),
        untrained=port.untrained,
        is_complex=port.is_complex,
        links=port.links,
    )
