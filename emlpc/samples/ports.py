"""An input or output, as a built model's caller sees it."""

from typing import NamedTuple


class Port(NamedTuple):
    """`size` counts the columns of one row. A row is an element of the set `per`, or else a sample.

    A lattice's cells all lie in their sample's row, channels last. An input with `labels` has one column
    for each cell, which holds an index; an output has a logit for each label.
    """

    rep: str
    size: int
    per: str | None = None
    labels: tuple[str | int, ...] | None = None
    default: tuple[float, ...] | None = None
