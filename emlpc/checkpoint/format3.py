"""Format 3, which emlpc writes: format 2 with these changes, and the class that each record stands for.

    a new op           "Pool": {"per": LINE, "how": one_of("sum", "max")},
    a new field        "Noise": {"per": added(optional(NAME), default=None)},
    a field that goes  "Scaler": {"biases": None}, with a step in `upgrade.py`

`part("Name")` is a field that holds another record. Ops, sets and factors go by their classes' names.
"""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, get_args

import numpy as np

from emlpc.algebra import Factor
from emlpc.algebra.matrices import Array, to_sparse
from emlpc.checkpoint import contents, conversions, format2
from emlpc.checkpoint.forms import (
    COUNT,
    FLAG,
    INDEX,
    LABEL,
    LINE,
    NAME,
    NUMBER,
    POSITIVE,
    Store,
    added,
    array,
    many,
    named_arrays,
    one_of,
    optional,
    part,
    plain,
    slots_of_arrays,
    table,
    through,
)
from emlpc.diagnostics import Source
from emlpc.ir import bases, blocks, sets
from emlpc.ir.functions import FAMILIES, FUNCTIONS
from emlpc.ir.links import LinkGroup
from emlpc.ir.scalers import Composition, Scaler
from emlpc.ir.typed import Origin
from emlpc.ir.windows import Window

_UNIONS = {"BlockOp": blocks.BlockOp, "MapFactor": bases.MapFactor, "Set": sets.Set}
_TABLE = array(np.float64, 2, finite=False)  # NaN or infinity marks what the training data lacked

FORMAT = format2.FORMAT.extended(
    {
        "Checkpoint": {
            "run": optional(part("SavedRun")),
            "shortest": added(table(LINE, _TABLE), default={}),
            "unfolded": added(optional(part("Unfolded")), default=None),
        },
        "Scaler": {
            "slopes": None,
            "biases": None,
            "offsets": through(many(part("Offset")), lambda offsets: offsets.items(), dict),
            "spread": added(POSITIVE, default=1.0),
        },
        "Offset": {"composition": part("Composition"), "table": _TABLE},
        "Composition": {
            "how": one_of("own", "sum", "mean", "mask"),
            "over": optional(NAME),
            "labels": many(NAME),
        },
        "Port": {
            "untrained": added(many(LABEL), default=()),
            "is_complex": added(FLAG, default=False),
            "links": added(optional(part("LinkGroup")), default=None),
        },
        "LinkGroup": {
            "name": LINE,
            "size": COUNT,
            "is_complex": FLAG,
            "numbers": many(INDEX),
            "lie": many(FLAG),
            "entries": many(many(NUMBER)),
            "units": many(POSITIVE),
            "tolerance": POSITIVE,
        },
        "Roll": {"per": LINE, "axis": INDEX, "backward": FLAG},
        "Graph": {"losses": added(many(NAME), default=())},
        "Given": {
            "what": one_of(*get_args(blocks.Supplied)),
            "port": optional(NAME),
            "piece": INDEX,
            "per": optional(LINE),
        },
        "Pointwise": {"function": one_of(*FUNCTIONS, *FAMILIES)},
        "Reverse": {"per": LINE},
        "Grad": {"diagonal": added(FLAG, default=False)},
        "MatrixFunction": {"function": one_of("det", "inv", "expm"), "rows": COUNT},
        "Windows": {
            "window": None,
            "periodic": None,
            "windows": many(part("Window")),
            "filters": added(optional(array(np.float64, 2)), default=None),
        },
        "Window": {"periodic": FLAG},
        "SavedRun": {"facts": plain(dict, lambda _: True, "a table"), "state": slots_of_arrays("run/")},
        "Unfolded": {"scalers": table(NAME, part("Scaler")), "corrections": named_arrays("corrections/")},
    },
    {name: tuple(kind.__name__ for kind in get_args(union)) for name, union in _UNIONS.items()},
)
assert FORMAT.records.keys() >= {*FORMAT.unions["BlockOp"]}, "each block op needs its record above"

# What makes a record's value from its fields. The others stay dicts.
MAKERS: Mapping[str, Callable[..., Any]] = {
    **{kind.__name__: kind for union in _UNIONS.values() for kind in get_args(union)},
    **{
        kind.__name__: kind for kind in (blocks.Port, blocks.Piece, blocks.Shape, blocks.Layer, blocks.Weight)
    },
    **{kind.__name__: kind for kind in (blocks.Term, blocks.Slot, blocks.Labels, Window, Origin, Source)},
    **{kind.__name__: kind for kind in (Scaler, Composition, contents.SavedRun, contents.Unfolded)},
    "LinkGroup": LinkGroup,
    "Checkpoint": conversions.read_checkpoint,
    "Offset": lambda composition, table: (composition, table),
    "Group": conversions.read_group,
    "GroupFactor": Factor,
    "Generator": conversions.read_generator,
    "Sparse": conversions.read_sparse,
    "Layout": conversions.read_layout,
    "Graph": conversions.read_graph,
    "range": lambda start, stop: range(start, stop),
}

# What gives an object with a record's fields as its attributes, where the value itself is none.
_VIEWS: Mapping[str, Callable[[Any], Any]] = {
    "Offset": lambda pair: SimpleNamespace(composition=pair[0], table=pair[1]),
    "Sparse": to_sparse,
    "Summand": lambda summand: SimpleNamespace(atoms=summand.legs),
    "Layout": conversions.stored_layout,
    "Graph": conversions.stored_graph,
    "Source": conversions.stored_source,
}


def write(value: Any, name: str = "Checkpoint") -> tuple[Any, dict[str, Array]]:
    """A record as JSON, and the arrays that it refers to."""
    store = Store(FORMAT.parts(MAKERS, _VIEWS), {make: name for name, make in MAKERS.items()})
    return store.parts[name].write(value, store), store.arrays


def read(description: Any, arrays: dict[str, Array], name: str = "Checkpoint") -> Any:
    store = Store(FORMAT.parts(MAKERS, _VIEWS), arrays=arrays)
    return store.parts[name].read(description, store)
