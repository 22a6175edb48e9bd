"""The diagonal of a Jacobian, ∂vᵢ/∂xᵢ, by one backward pass that has a seed for each i of a sample.

Samples do not mix, so one seed serves them all. A seed is 1 at one coordinate of one element in each sample.
The coordinates are a fixed axis. The elements are a table's slots or, in native code, replicas of the sample.
"""

from collections.abc import Sequence

from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block
from emlpc.ir.sets import Lattice
from emlpc.ir.signature import Role, probe_slots, replica
from emlpc.ir.sizes import Size, Symbol
from emlpc.ir.tensors import Tensor
from emlpc.lower import named
from emlpc.lower.batching import along_an_axis, along_replicas, original_rows
from emlpc.lower.named import Axis, Named
from emlpc.lower.reverse import gradients
from emlpc.lower.sets import Rows


def lower_diagonal(block: Block, v: Named, x: Named, rows: Rows, by_replicas: bool = False) -> Named:
    watch = block.inputs[1].op
    assert isinstance(watch, blocks.Watch)
    per = watch.per
    if per is None or isinstance(rows.definitions[per], Lattice):
        return _of_coordinates(v, x, Named.of(1.0))
    own = rows.axes(per)
    seed = _any_seed([axis.size for axis in own])
    y = _of_coordinates(v, x, Named(seed, tuple(own)))
    if by_replicas:
        elements = replica(per, Symbol(per))
        seeds = Tensor(t.Argument(Role.SEED.of(elements)), (), (elements,))
        axis = y.axes.index(own[0])
        wide = build.reshape(seeds, [elements if k == axis else 1 for k in range(len(y.axes))])
        found = build.multiply(wide, along_replicas(y.tensor, seed, seeds, per))
        return Named(build.segment(found, axis, original_rows(per, Symbol(per)), Symbol(per)), y.axes)
    slot = Axis("probe", probe_slots(per), (-1,))
    given = Tensor(t.Argument(Role.SEED.of(per)), (), (Symbol(per), slot.size))
    table = rows.from_given(Named.of(given, [*rows.given_axes(per), slot]), per)
    found = along_an_axis(y.tensor, seed, table.full([slot, *own]))
    return named.multiply(Named(found, (slot, *y.axes)), table).reduced([slot])


def _of_coordinates(v: Named, x: Named, elements: Named) -> Named:
    """For each coordinate of x's rows, the gradient at it of that coordinate of `elements` · v."""
    fixed = [axis for axis in x.axes if isinstance(axis.size, int)]
    seed = _any_seed(x.tensor.shape)
    [gradient] = gradients(build.multiply(seed, v.full(x.axes)), [x.tensor])
    count = named.size_of(fixed)
    coordinate = Axis("coordinate", count, (-1,))
    eye = Named.of(Tensor(t.Eye(), (), (count, count)), [coordinate, *fixed])
    seeds = named.multiply(eye, elements).aligned([coordinate, *x.axes])
    found = along_an_axis(gradient, seed, build.broadcast(seeds, (count, *x.tensor.shape)))
    return named.multiply(Named.of(found, [coordinate, *x.axes]), eye).reduced([coordinate])


def _any_seed(shape: Sequence[Size]) -> Tensor:
    """A tensor that only holds a place, and is in no finished program."""
    return Tensor(t.Variable(), (), tuple(shape))
