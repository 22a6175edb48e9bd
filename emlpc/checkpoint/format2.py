"""Format 2, which emlpc writes: one table that ties each stored record to the class that it stands for.

A row has the fields that `format1.RECORDS` lists under its name, if any, and then its own. To store more:

    a new op or record     "Pool": row(blocks.Pool, per=LINE, how=one_of("sum", "max")),
    a new field            "Noise": row(blocks.Noise, per=added(optional(NAME), default=None)),
    more values of a field "Shape": row(blocks.Shape, copies=INDEX),

`part("Name")` is a field that holds another row's record. A row's name is stored, so it never changes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, get_args

import numpy as np

from emlpc.algebra import Factor
from emlpc.algebra.matrices import Array, to_sparse
from emlpc.checkpoint import contents, conversions, format1
from emlpc.checkpoint.forms import (
    COUNT,
    FLAG,
    INDEX,
    LINE,
    NAME,
    NUMBER,
    POSITIVE,
    TEXT,
    WEIGHT_NAME,
    Form,
    Store,
    added,
    array,
    choice,
    either,
    many,
    named_arrays,
    one_of,
    optional,
    part,
    plain,
    record,
    table,
    through,
)
from emlpc.diagnostics import Source
from emlpc.ir import bases, blocks, sets
from emlpc.ir.functions import FAMILIES, FUNCTIONS
from emlpc.ir.typed import Origin
from emlpc.ir.windows import Window


@dataclass(frozen=True)
class Row:
    make: Callable[..., Any]
    view: Callable[[Any], Any]
    fields: Mapping[str, Form]


def row(make: Callable[..., Any], view: Callable[[Any], Any] = lambda value: value, /, **fields: Form) -> Row:
    """`make` takes the fields as keywords. They are written from the attributes of `view(value)`."""
    return Row(make, view, fields)


_PER = added(optional(LINE), default=None)
_HOW = one_of("sum", "mean", "max")
_LABELS = many(choice({"str": TEXT, "int": plain(int, lambda _: True, "an integer")}))
_UNITS = added(optional(array(np.float64, 1)), default=None)

ROWS: Mapping[str, Row] = {
    "Checkpoint": row(conversions.read_checkpoint),
    "Scaler": row(
        blocks.Scaler,
        slopes=added(table(LINE, array(np.float64, 2)), default={}),
        biases=added(table(WEIGHT_NAME, array(np.float64, 2)), default={}),
    ),
    # The group, and the reps of the inputs and outputs
    "Group": row(conversions.read_group),
    "GroupFactor": row(Factor, units=_UNITS),
    "Generator": row(conversions.read_generator),
    "Sparse": row(conversions.read_sparse, to_sparse),
    "Rep": row(dict),
    "RepTerm": row(dict),
    "Summand": row(dict, lambda summand: SimpleNamespace(atoms=summand.legs)),
    "Atom": row(dict, units=_UNITS),
    "Layout": row(conversions.read_layout, conversions.stored_layout),
    # The block graph
    "Graph": row(
        conversions.read_graph,
        conversions.stored_graph,
        sets=added(table(LINE, part("Set")), default={}),
        nonempty=added(many(LINE), default=()),
    ),
    "Port": row(
        blocks.Port,
        units=_UNITS,
        per=_PER,
        point=added(FLAG, default=False),
        labels=added(optional(_LABELS), default=None),
        default=added(optional(array(np.float64, 1)), default=None),
    ),
    "Piece": row(blocks.Piece),
    "Shape": row(blocks.Shape),
    "Layer": row(blocks.Layer),
    "Weight": row(blocks.Weight),
    "Block": row(dict),
    # Its ops
    "Read": row(blocks.Read),
    "Linear": row(blocks.Linear),
    "Term": row(blocks.Term),
    "Slot": row(blocks.Slot),
    "Couple": row(blocks.Couple),
    "Labels": row(blocks.Labels),
    "Pointwise": row(blocks.Pointwise, function=one_of(*FUNCTIONS, *FAMILIES)),
    "Take": row(blocks.Take),
    "range": row(lambda start, stop: range(start, stop)),
    "Join": row(blocks.Join),
    "Reduce": row(blocks.Reduce, how=_HOW, sites=many(INDEX), copies=FLAG),
    "Gather": row(blocks.Gather, per=LINE, end=one_of("source", "target", "sample")),
    "Pool": row(blocks.Pool, per=LINE, how=_HOW),
    "Attend": row(blocks.Attend, per=LINE),
    "Shifts": row(blocks.Shifts, per=LINE),
    "Windows": row(blocks.Windows, source=LINE, per=LINE, window=part("Window"), periodic=FLAG),
    "Window": row(Window, support=COUNT, stride=COUNT, dilation=COUNT),
    "Resample": row(blocks.Resample, source=LINE, per=LINE, how=one_of("mean", "max", "repeat")),
    "Noise": row(blocks.Noise, per=_PER),
    "Watch": row(blocks.Watch, per=_PER),
    "Grad": row(blocks.Grad),
    # Its sets
    "Plain": row(sets.Plain, name=NAME),
    "Listed": row(sets.Listed, name=NAME, source=NAME, target=NAME),
    "Pairs": row(sets.Pairs, elements=NAME, loops=FLAG),
    "Neighbours": row(sets.Neighbours, elements=NAME, position=NAME, cutoff=POSITIVE, cell=optional(NAME)),
    "Nearest": row(sets.Nearest, elements=NAME, position=NAME, k=COUNT),
    "Lattice": row(sets.Lattice, sizes=many(COUNT)),
    # The factors of its bases
    "Dense": row(bases.Dense),
    "Orbits": row(bases.Orbits),
    "Irreducible": row(bases.Irreducible),
    "Partitions": row(bases.Partitions),
    "Stencil": row(bases.Stencil),
    # The source
    "Origin": row(Origin),
    "Source": row(Source, conversions.stored_source),
    # The state of a run
    "Run": row(
        contents.Run,
        average=added(named_arrays("run/average/"), default={}),
        seconds=added(NUMBER, default=0.0),
    ),
    "Settings": row(
        contents.Settings,
        loss=table(NAME, one_of(*contents.LOSSES)),
        dtype=one_of(*contents.DTYPES),
        delta=added(POSITIVE, default=0.01),
        average=added(NUMBER, default=0.0),
        minutes=added(optional(POSITIVE), default=None),
        engine=added(one_of("jax", "native"), default="jax"),
    ),
    "Report": row(contents.Report),
}

# The parts that hold any one member of a union.
UNIONS = {"BlockOp": blocks.BlockOp, "MapFactor": bases.MapFactor, "Set": sets.Set}


def fields_of(name: str) -> dict[str, Form]:
    return {**format1.RECORDS.get(name, {}), **ROWS[name].fields}


def new_store() -> Store:
    tags = {entry.make: name for name, entry in ROWS.items()}
    parts = {}
    for name, entry in ROWS.items():
        parts[name] = through(record(entry.make, fields_of(name)), entry.view, lambda made: made)
    for name, union in UNIONS.items():
        parts[name] = either(*(tags[member] for member in get_args(union) if member in tags))
    return Store(parts, tags)


def write(value: Any, name: str = "Checkpoint") -> tuple[Any, dict[str, Array]]:
    """A record as JSON, and the arrays that it refers to."""
    store = new_store()
    return store.parts[name].write(value, store), store.arrays


def read(description: Any, arrays: dict[str, Array]) -> contents.Checkpoint:
    store = new_store()
    store.arrays = arrays
    return store.parts["Checkpoint"].read(description, store)
