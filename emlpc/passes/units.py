"""Blocks that take a value from the network's units to the data's, and a port for any block."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Piece, Port, Term
from emlpc.ir.scalers import Scaler
from emlpc.passes.offsets import coordinates


def port_of(block: Block, per: str | None) -> Port:
    """A port that holds one block as it is."""
    dims = block.shape.copies, *block.shape.sites, block.shape.fibre
    return Port("", (Piece(0, dims, tuple(range(len(dims))), block.shape),), per=per)


def with_block_outputs(graph: BlockGraph, named: Mapping[str, Block]) -> BlockGraph:
    """The graph with each of these blocks as one more output."""
    whole = replace(graph, results={**graph.results, **{name: (block,) for name, block in named.items()}})
    per = block_sets(whole)
    return replace(whole, outputs={**graph.outputs, **{k: port_of(x, per[x]) for k, x in named.items()}})


def piece_scales(port: Port, piece: int, scaler: Scaler) -> Array:
    """The scale of each copy in one piece of a port."""
    return np.broadcast_to(scaler.scale, port.size)[coordinates(port, port.pieces[piece])[:, 0, 0]]


def times(x: Block, factors: Array, layer: int) -> Block:
    """The block x, with each copy multiplied by its factor."""
    if (factors == 1).all():
        return x
    mixing = np.diag(factors)[:, None] if np.ptp(factors) else float(factors[0])
    return Block(blocks.Linear((Term(mixing),)), (x,), x.shape, layer)
