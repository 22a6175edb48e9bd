"""Format 2, as it was released: format 1 with these records and fields. This file is frozen too."""

import numpy as np

from emlpc.checkpoint import format1
from emlpc.checkpoint.forms import (
    COUNT,
    FLAG,
    INDEX,
    LABEL,
    LINE,
    NAME,
    NUMBER,
    POSITIVE,
    WEIGHT_NAME,
    added,
    array,
    many,
    named_arrays,
    one_of,
    optional,
    part,
    table,
)

FUNCTIONS = (
    *format1.FUNCTIONS,
    *("log1p", "asinh", "erf", "erfc", "sign", "stop_gradient", "step", "floor", "at_least", "at_most"),
    *("deviation", "guard"),
)
_PER = added(optional(LINE), default=None)
_HOW = one_of("sum", "mean", "max")
_VECTOR = added(optional(array(np.float64, 1)), default=None)

FORMAT = format1.FORMAT.extended(
    {
        "Scaler": {
            "slopes": added(table(LINE, array(np.float64, 2)), default={}),
            "biases": added(table(WEIGHT_NAME, array(np.float64, 2)), default={}),
        },
        "GroupFactor": {"units": _VECTOR},
        "Atom": {"units": _VECTOR},
        "Graph": {
            "sets": added(table(LINE, part("Set")), default={}),
            "nonempty": added(many(LINE), default=()),
        },
        "Port": {
            "units": _VECTOR,
            "per": _PER,
            "point": added(FLAG, default=False),
            "labels": added(optional(many(LABEL)), default=None),
            "default": _VECTOR,
        },
        # Ops
        "Pointwise": {"function": one_of(*FUNCTIONS)},
        "Reduce": {"how": _HOW, "sites": many(INDEX), "copies": FLAG},
        "Gather": {"per": LINE, "end": one_of("source", "target", "sample")},
        "Pool": {"per": LINE, "how": _HOW},
        "Attend": {"per": LINE},
        "Shifts": {"per": LINE},
        "Windows": {"source": LINE, "per": LINE, "window": part("Window"), "periodic": FLAG},
        "Window": {"support": COUNT, "stride": COUNT, "dilation": COUNT},
        "Resample": {"source": LINE, "per": LINE, "how": one_of("mean", "max", "repeat")},
        "Noise": {"per": _PER},
        "Watch": {"per": _PER},
        # Sets
        "Plain": {"name": NAME},
        "Listed": {"name": NAME, "source": NAME, "target": NAME},
        "Pairs": {"elements": NAME, "loops": FLAG},
        "Neighbours": {"elements": NAME, "position": NAME, "cutoff": POSITIVE, "cell": optional(NAME)},
        "Nearest": {"elements": NAME, "position": NAME, "k": COUNT},
        "Lattice": {"sizes": many(COUNT)},
        # The state of a run
        "Run": {
            "average": added(named_arrays("run/average/"), default={}),
            "seconds": added(NUMBER, default=0.0),
        },
        "Settings": {
            "loss": table(NAME, one_of("mse", "mae", "huber", "cross_entropy")),
            "delta": added(POSITIVE, default=0.01),
            "average": added(NUMBER, default=0.0),
            "minutes": added(optional(POSITIVE), default=None),
            "engine": added(one_of("jax", "native"), default="jax"),
        },
    },
    {
        "BlockOp": ("Reduce", "Gather", "Pool", "Attend", "Shifts", "Windows", "Resample"),
        "Set": ("Plain", "Listed", "Pairs", "Neighbours", "Nearest", "Lattice"),
    },
)
