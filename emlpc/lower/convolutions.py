"""A layer's linear maps of windows, as the framework's own convolution.

The weights are expanded into an ordinary kernel, (*window, channels in, channels out), once a step.
Take `2*Regular + 2*V` to `8*Regular + V` under D(4), with a support of 3. The two blocks that are read are
joined into 20 channels, the four terms fill a kernel (3, 3, 20, 66), and the result is cut into two blocks.
A wide block, or a wide part of a `concat`, gets a convolution of its own, so that it is never copied.
A block is stored as (batch, *cells, fibre, copies, sites), so its channels need only a reshape.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from emlpc.ir import blocks, build
from emlpc.ir.bases import Dense, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, BlockGraph, Term
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.lower import lattices, named
from emlpc.lower.linear.block import LinearLowering
from emlpc.lower.linear.operands import Operand
from emlpc.lower.linear.routes import Route
from emlpc.lower.linear.term import MatrixProduct
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.sets import Rows
from emlpc.lower.windows import correlated, unfolded

_WIDE = 32  # channels: from here on, an image is convolved apart, rather than copied beside others


class Channels(NamedTuple):
    """The axes of a block that a kernel reads or writes."""

    block: Block
    axes: tuple[Axis, ...]
    start: int = 0  # the first of the block's copies that it stands for


@dataclass
class Convolution:
    """The terms of one layer that have the same windows, and leave the same other axes alone."""

    op: blocks.Windows
    others: tuple[Axis, ...]
    images: dict[Channels, Named] = field(default_factory=dict)
    kernels: dict[Channels, dict[Channels, list[Tensor]]] = field(default_factory=dict)  # by result, by image


def is_convolution(block: Block) -> bool:
    if not isinstance(block.op, blocks.Linear):
        return False
    return any(map(_convolves, block.op.terms, block.inputs))


def _convolves(term: Term, source: Block) -> bool:
    """Whether the term mixes the places of a window, and the whole of it can be written out as a kernel.

    Means over S(n) and a group's own grids would make huge kernels. Those terms read copied windows.
    """
    if not (isinstance(source.op, blocks.Windows) and source.op.places > 1):
        return False
    on_window = [factor for factor in term.basis if 0 in factor.inputs]
    large = [factor for factor in term.basis if isinstance(factor, Partitions | Stencil)]
    return bool(on_window) and set(large) <= set(on_window)


class Convolutions:
    def __init__(self, graph: BlockGraph, values: Mapping[Block, Named], rows: Rows, linear: LinearLowering):
        self.graph, self.values, self.rows, self.linear = graph, values, rows, linear
        self.by_layer: dict[int, list[Block]] = defaultdict(list)
        for block in filter(is_convolution, graph.blocks):
            self.by_layer[block.layer].append(block)
        self.parts: dict[Block, list[Named]] = {}

    def lower(self, block: Block) -> tuple[Named, set[str]]:
        """Do as `LinearLowering.lower` does. The first block of a layer convolves for them all."""
        assert isinstance(block.op, blocks.Linear)
        if block not in self.parts:
            waiting = (other for other in self.by_layer[block.layer] if other not in self.parts)
            self._convolve([other for other in waiting if self._is_ready(other)])
        others = [pair for pair in zip(block.op.terms, block.inputs, strict=True) if not _convolves(*pair)]
        op = blocks.Linear(tuple(term for term, _ in others))
        rest = replace(block, op=op, inputs=tuple(source for _, source in others))
        bias, ways = self.linear.lower(rest, self.graph.layers[block.layer].name)
        return named.add([*self.parts[block], bias]), {*ways, "convolution"}

    def _is_ready(self, block: Block) -> bool:
        windows = (source for source in block.inputs if isinstance(source.op, blocks.Windows))
        return all(source.inputs[0] in self.values for source in windows)

    def _convolve(self, results: Sequence[Block]) -> None:
        found: dict[object, Convolution] = {}
        for block in results:
            self.parts[block] = []
            for source, start, product in self._products(block):
                assert isinstance(source.op, blocks.Windows)
                window = self.rows.layout.axes(source.shape, "in", "x", "vector").sites[0]
                read = Channels(source, tuple(axis for axis in product.contracted if axis != window), start)
                written = Channels(block, tuple(stored(product.epilogue.produced)))
                kernel = product.weights.full([window, *read.axes, *written.axes])
                kernel = build.reshape(kernel, (window.size, size_of(read.axes), size_of(written.axes)))

                moved = {*read.axes, *lattices.cell_axes(self.rows, source.op.source)}
                others = tuple(stored(set(product.x.axes) - moved))
                apart = read if size_of(read.axes) >= _WIDE else None
                convolution = found.setdefault((source.layer, others, apart), Convolution(source.op, others))
                convolution.images[read] = product.x
                convolution.kernels.setdefault(written, {}).setdefault(read, []).append(kernel)
        for convolution in found.values():
            self._run(convolution)

    def _products(self, block: Block) -> Iterator[tuple[Block, int, MatrixProduct]]:
        """Yield each term on each part of its image, after the `Windows` block and its first copy.

        All the term's factors are multiplied into the weights. The product's x lacks the axis of the window.
        """
        assert isinstance(block.op, blocks.Linear)
        layer = self.graph.layers[block.layer].name
        for term, source in zip(block.op.terms, block.inputs, strict=True):
            if not _convolves(term, source):
                continue
            routes = [self._into_kernel(factor) for factor in term.basis]
            [whole], start = source.inputs, 0
            for part in whole.inputs if isinstance(whole.op, blocks.Join) else [whole]:
                image = _behind_window(self.values[part], source, self.rows)
                operand = Operand(image, replace(source.shape, copies=part.shape.copies), start=start)
                [product] = self.linear.products(term, routes, operand, source, block, layer)
                yield source, start, product
                start += part.shape.copies

    def _into_kernel(self, factor: MapFactor) -> Route:
        if isinstance(factor, Partitions | Stencil):  # a window of two cells is the sites of S(2)
            factor = Dense(factor.inputs, factor.outputs, factor.fibre, factor.dense())
        by_gather = isinstance(factor, Orbits) and factor.dimension > self.linear.costs.gather
        return Route(factor, "gather" if by_gather else "kernel", 0, 0)  # it is never priced

    def _run(self, convolution: Convolution) -> None:
        op, others = convolution.op, convolution.others
        old, new = (lattices.cell_axes(self.rows, name) for name in (op.source, op.per))
        outer = [axis.size for axis in (*others, *old)]
        images = []
        for read, x in convolution.images.items():
            images.append(build.reshape(x.full([*others, *old, *read.axes]), (*outer, size_of(read.axes))))
        image = build.concat(images, len(outer))

        kernel = _joined_kernel(convolution, op.places)
        if op.filters is not None:
            kernel = build.einsum("fp,fio->pio", build.constant(op.filters), kernel)
        kernel = build.reshape(kernel, (*(window.support for window in op.windows), *kernel.shape[1:]))
        y = correlated(image, kernel, op.windows, _margins(op, self.rows))

        start = 0
        for block, axes, _ in convolution.kernels:
            own = build.part(y, len(outer), start, start + size_of(axes))
            self.parts[block].append(Named.of(own, [*others, *new, *axes]))
            start += size_of(axes)


def _joined_kernel(convolution: Convolution, places: int) -> Tensor:
    """Return the kernel (places, channels in, channels out), with zeros where no term joins two blocks."""
    columns = []
    for written, kernels in convolution.kernels.items():
        column = []
        for read in convolution.images:
            zeros = build.filled(0.0, (places, size_of(read.axes), size_of(written.axes)))
            column.append(reduce(build.add, kernels.get(read, [zeros])))
        columns.append(build.concat(column, 1))
    return build.concat(columns, 2)


def _margins(op: blocks.Windows, rows: Rows) -> list[int]:
    axes = zip(op.windows, *(lattices.cell_axes(rows, name) for name in (op.source, op.per)), strict=True)
    return [window.margin(known(old.size), known(new.size)) for window, old, new in axes]


def _behind_window(x: Named, block: Block, rows: Rows) -> Named:
    """The input of a `Windows` block, with its sites named as that block's, which has the window's first."""
    old, new = rows.layout.axes(block.inputs[0].shape).sites, rows.layout.axes(block.shape).sites
    return x.renamed(old, new[len(new) - len(old) :])


def copied_windows(x: Named, block: Block, rows: Rows) -> Named:
    """A copy of x for each place in the window. It is computed only if no convolution can read x itself."""
    op = block.op
    assert isinstance(op, blocks.Windows)
    x = _behind_window(x, block, rows)
    old, new = (lattices.cell_axes(rows, name) for name in (op.source, op.per))
    others = stored(axis for axis in x.axes if axis not in old)
    tensor = unfolded(x.full([*others, *old]), len(others), op.windows, _margins(op, rows))
    places = [Axis(f"in_{cell.name}", w.support, cell.rank) for cell, w in zip(new, op.windows, strict=True)]
    y = Named.of(tensor, [*others, *(axis for pair in zip(places, new, strict=True) for axis in pair)])
    site = rows.layout.axes(block.shape).sites[: op.places > 1]
    return y.regrouped(places, site) if op.filters is None else named.transform(y, op.filters, places, site)
