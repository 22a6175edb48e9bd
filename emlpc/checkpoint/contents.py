"""What a checkpoint holds. A new field here needs its entry in the table of `format3.py`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from emlpc.algebra import Group, Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler
from emlpc.ir.typed import Origin

Weights = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A run, which only `training/` understands: plain JSON, and for each slot an array for each weight."""

    facts: Mapping[str, Any]
    state: Mapping[str, Weights]


@dataclass(frozen=True, eq=False)
class Unfolded:
    """The scalers that a run trains with, and the best of the weights that it learns to correct them.

    The checkpoint's own scalers have those corrections folded in.
    """

    scalers: Mapping[str, Scaler]
    corrections: Weights


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """The fields from `graph` to `shortest` are those of `model.Network`."""

    group: Group
    inputs: Mapping[str, Rep]
    outputs: Mapping[str, Rep]
    graph: BlockGraph
    origin: Origin
    scalers: Mapping[str, Scaler]
    time_step: float | None
    shortest: Mapping[str, Array]
    weights: Weights
    run: SavedRun | None = None
    unfolded: Unfolded | None = None
