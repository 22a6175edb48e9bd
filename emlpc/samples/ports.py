"""An input or output, as a built model's caller sees it."""

from typing import NamedTuple

from emlpc.ir.links import LinkGroup


class Port(NamedTuple):
    """`size` counts the columns of one row. A row is an element of the set `per`, or else a sample.

    A lattice's cells all lie in their sample's row, channels last. An input with `labels` has one column
    for each cell, which holds an index; an output has a logit for each label.

    `axes` are those of one row, if it has several, so that an array with them in another order is refused.
    For a `Point`, `points` has each size of fibre, with the coordinates of all such fibres one after another.
    The `untrained` labels of an input were in none of the training data, and are refused.
    One that `is_complex` may be given as complex numbers. A connection's matrices are in the group `links`.
    """

    rep: str
    size: int
    per: str | None = None
    labels: tuple[str | int, ...] | None = None
    default: tuple[float, ...] | None = None
    axes: tuple[int, ...] = ()
    points: tuple[tuple[int, tuple[int, ...]], ...] = ()
    untrained: tuple[str | int, ...] = ()
    is_complex: bool = False
    links: LinkGroup | None = None
