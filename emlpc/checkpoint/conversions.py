"""The records whose stored fields are not simply an object's attributes, or need a check to become one."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PureWindowsPath
from types import SimpleNamespace
from typing import Any

import numpy as np

from emlpc.algebra import Factor, Generator, Group, Leg, Rep, Summand
from emlpc.algebra.matrices import Array, Matrix
from emlpc.algebra.reps.rep import Multiple, WrittenOrder
from emlpc.checkpoint.contents import Checkpoint
from emlpc.checkpoint.forms import require
from emlpc.diagnostics import Source
from emlpc.diagnostics.limits import Limit
from emlpc.ir.blocks import Block, BlockGraph


def read_checkpoint(group: Group, inputs: dict[str, Any], outputs: dict[str, Any], **rest: Any) -> Checkpoint:
    """Reps stay plain data until here, because each of their legs needs the group."""
    inputs = {name: _rep(group, **rep) for name, rep in inputs.items()}
    outputs = {name: _rep(group, **rep) for name, rep in outputs.items()}
    return Checkpoint(group, inputs, outputs, **rest)


def _rep(group: Group, terms: Sequence[dict[str, Any]], **rest: Any) -> Rep:
    made = []
    for term in terms:
        legs = tuple(_leg(group, stored) for stored in term["summand"]["atoms"])
        made.append(Multiple(term["copies"], Summand(legs)))
    return Rep(group, tuple(made), **rest)


def _leg(group: Group, stored: dict[str, Any]) -> Leg:
    shapes = {image.shape for image in stored["images"] if image is not None}
    require(len(stored["images"]) == len(group.generators), "a rep lacks a generator's image")
    require(shapes <= {(stored["size"], stored["size"])}, "a generator's image has the wrong size")
    check_units(stored.get("units"), stored["size"])
    return Leg(group, **stored)


def check_units(units: Array | None, size: int) -> None:
    require(units is None or (len(units) == size and (units > 0).all()), "a coordinate lacks a positive unit")


def read_group(name: str, factors: tuple[Factor, ...]) -> Group:
    require(factors, "the group has no factor")
    for factor in factors:
        Limit.TUPLES.check(factor.size, "this checkpoint's group")
        sizes = {generator.matrix.shape[0] for generator in factor.generators}
        require(sizes <= {factor.size}, "a generator has the wrong size")
        check_units(factor.units, factor.size)
    return Group(name, factors)


def read_generator(name: str, lie: bool, matrix: Matrix) -> Generator:
    require(matrix.shape[0] == matrix.shape[1] > 0, "a generator is not square")
    return Generator(name, lie, matrix)


def read_sparse(data: Array, indices: Array, indptr: Array) -> Matrix:
    """A square matrix in compressed sparse rows. SciPy would read past an index that is out of range."""
    from scipy.sparse import csr_array

    size = len(indptr) - 1
    rising = size > 0 and indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all()
    require(rising and indptr[-1] == len(data) == len(indices), "a sparse matrix has inconsistent rows")
    require(((indices >= 0) & (indices < size)).all(), "a sparse matrix has a column out of range")
    return csr_array((data, indices, indptr), shape=(size, size))


def stored_layout(layout: WrittenOrder) -> SimpleNamespace:
    return SimpleNamespace(spelling=layout.spelling, positions=layout.positions())


def read_layout(spelling: str, positions: Array) -> WrittenOrder:
    return WrittenOrder(spelling, partial(np.array, positions))


def stored_graph(graph: BlockGraph) -> SimpleNamespace:
    """The graph with its blocks as a list, in which each block refers to earlier ones by number."""
    numbers = {block: k for k, block in enumerate(graph.blocks)}
    listed = []
    for block in graph.blocks:
        inputs = [numbers[source] for source in block.inputs]
        listed.append(SimpleNamespace(**{**vars(block), "inputs": inputs}))
    results = {name: [numbers[block] for block in pieces] for name, pieces in graph.results.items()}
    return SimpleNamespace(**{**vars(graph), "blocks": listed, "results": results})


def read_graph(
    blocks: Sequence[dict[str, Any]], results: Mapping[str, Sequence[int]], **rest: Any
) -> BlockGraph:
    made: list[Block] = []

    def earlier(numbers: Sequence[int]) -> tuple[Block, ...]:
        require(all(k < len(made) for k in numbers), "a block is read before it is made")
        return tuple(made[k] for k in numbers)

    for block in blocks:
        made.append(Block(**{**block, "inputs": earlier(block["inputs"])}))
    return BlockGraph(results={name: earlier(numbers) for name, numbers in results.items()}, **rest)


def stored_source(source: Source) -> Source:
    """A source without its folders, which are the author's own.

    What it imports or loads is named from beside it.
    """
    return Source(file_name(source.name), source.text)


def file_name(path: str) -> str:
    """The last part of a path from any system: Windows's rules take both kinds of slash."""
    return PureWindowsPath(path).name
