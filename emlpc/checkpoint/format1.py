"""Format 1, as it was released. This file is frozen: it names no class or list of today's compiler.

A file holds exactly these records, which `upgrade.py` reads as plain data.
Blocks are listed in order, and refer to earlier ones by number.
"""

from collections.abc import Mapping

import numpy as np

from emlpc.checkpoint.forms import (
    BYTES,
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
    Format,
    array,
    choice,
    either,
    many,
    named_arrays,
    one_of,
    optional,
    part,
    real_or_complex,
    table,
)

FUNCTIONS = (
    *("silu", "relu", "elu", "gelu", "tanh", "sigmoid", "softplus"),
    *("exp", "log", "sqrt", "sin", "cos", "abs", "power", "guarded_power"),
)
_INTEGERS = array(np.int64, 1)
_MATRIX = choice(
    {"dense": real_or_complex(2), "sparse": part("Sparse")},
    lambda matrix: "dense" if isinstance(matrix, np.ndarray) else "sparse",
)
_MIXING = choice(
    {"Slot": part("Slot"), "array": array(np.float64, 3), "number": NUMBER},
    lambda mixing: "array" if isinstance(mixing, np.ndarray) else "number",
)
_AXES = {"inputs": many(INDEX), "outputs": many(INDEX), "fibre": FLAG}

# The fields of each record, in their stored order.
_RECORDS: Mapping[str, Mapping[str, Form]] = {
    "Checkpoint": {
        "group": part("Group"),
        "inputs": table(NAME, part("Rep")),
        "outputs": table(NAME, part("Rep")),
        "graph": part("Graph"),
        "origin": part("Origin"),
        "scalers": table(NAME, part("Scaler")),
        "time_step": optional(POSITIVE),
        "weights": named_arrays("weights/"),
        "run": optional(part("Run")),
    },
    "Scaler": {"shift": array(np.float64, 0, 1), "scale": array(np.float64, 0, 1)},
    # The group, and the reps of the inputs and outputs
    "Group": {"name": LINE, "factors": many(part("GroupFactor"))},
    "GroupFactor": {
        "name": LINE,
        "size": COUNT,
        "generators": many(part("Generator")),
        "tolerance": NUMBER,
        "grid": optional(many(COUNT)),
    },
    "Generator": {"name": LINE, "lie": FLAG, "matrix": _MATRIX},
    "Sparse": {"data": real_or_complex(1), "indices": _INTEGERS, "indptr": _INTEGERS},
    "Rep": {"terms": many(part("RepTerm")), "layout": optional(part("Layout"))},
    "RepTerm": {"copies": COUNT, "summand": part("Summand")},
    "Summand": {"atoms": many(part("Atom"))},
    "Atom": {"name": LINE, "size": COUNT, "images": many(optional(_MATRIX)), "rank": INDEX},
    "Layout": {"spelling": LINE, "positions": _INTEGERS},
    # The block graph
    "Graph": {
        "name": NAME,
        "group": LINE,
        "inputs": table(NAME, part("Port")),
        "outputs": table(NAME, part("Port")),
        "layers": many(part("Layer")),
        "weights": table(WEIGHT_NAME, part("Weight")),
        "blocks": many(part("Block")),
        "results": table(NAME, many(INDEX)),
    },
    "Port": {"rep": TEXT, "pieces": many(part("Piece")), "shuffle": optional(_INTEGERS)},
    "Piece": {"start": INDEX, "dims": many(COUNT), "order": many(INDEX), "shape": part("Shape")},
    "Shape": {"copies": COUNT, "sites": many(COUNT), "fibre": COUNT},
    "Layer": {"name": LINE, "op": LINE, "rep": TEXT},
    "Weight": {
        "shape": many(COUNT),
        "scale": NUMBER,
        "mean": NUMBER,
        "penalised": FLAG,
        "kept": many(many(INDEX)),
    },
    "Block": {
        "op": part("BlockOp"),
        "inputs": many(INDEX),
        "shape": part("Shape"),
        "layer": INDEX,
        "rep": TEXT,
    },
    # Its ops
    "Read": {"port": NAME, "piece": INDEX},
    "Linear": {"terms": many(part("Term"))},
    "Term": {"mixing": _MIXING, "basis": many(part("MapFactor"))},
    "Slot": {"weight": WEIGHT_NAME, "start": INDEX, "count": COUNT},
    "Couple": {
        "operands": many(part("Labels")),
        "result": part("Labels"),
        "sizes": table(NAME, COUNT),
        "scale": NUMBER,
        "tensor": optional(array(np.float64, 4)),
    },
    "Labels": {"copies": many(NAME), "sites": many(NAME), "fibre": many(NAME)},
    "Pointwise": {"function": one_of(*FUNCTIONS), "exponent": NUMBER},
    "Take": {"copies": choice({"range": part("range"), "ndarray": _INTEGERS})},
    "range": {"start": INDEX, "stop": INDEX},
    "Join": {},
    "Noise": {"rate": NUMBER, "stream": INDEX},
    "Watch": {},
    "Grad": {},
    # The factors of its bases
    "Dense": {**_AXES, "elements": array(np.float64, 3)},
    "Orbits": {**_AXES, "index": array(np.int64, 2), "values": array(np.float64, 2)},
    "Irreducible": {**_AXES, **dict.fromkeys(["into", "onto", "ends"], array(np.float64, 3))},
    "Partitions": {**_AXES, "size": COUNT, "patterns": many(many(INDEX))},
    "Stencil": {**_AXES, "grid": many(COUNT), "window": many(COUNT), "kernel": either("Dense", "Orbits")},
    # The source
    "Origin": {
        "source": part("Source"),
        "model": NAME,
        "defines": table(NAME, TEXT),
        "files": table(TEXT, choice({"str": TEXT, "bytes": BYTES})),
    },
    "Source": {"name": TEXT, "text": TEXT},
    # The state of a run
    "Run": {
        "settings": part("Settings"),
        "data": LINE,
        "history": many(part("Report")),
        "latest": named_arrays("run/latest/"),
        "first_moments": named_arrays("run/first_moments/"),
        "second_moments": named_arrays("run/second_moments/"),
    },
    "Settings": {
        "epochs": COUNT,
        "batch": COUNT,
        "lr": POSITIVE,
        "init": POSITIVE,
        "seed": INDEX,
        "loss": table(NAME, one_of("mse", "mae", "cross_entropy")),
        "weight": table(NAME, NUMBER),
        "penalty": NUMBER,
        "augment": FLAG,
        "ode": optional(POSITIVE),
        "validation": NUMBER,
        "dtype": one_of("float32", "float64"),
    },
    "Report": {"step": INDEX, "steps": COUNT, "training": NUMBER, "validation": optional(NUMBER)},
}

FORMAT = Format(
    _RECORDS,
    {
        "BlockOp": ("Read", "Linear", "Couple", "Pointwise", "Take", "Join", "Noise", "Watch", "Grad"),
        "MapFactor": ("Dense", "Orbits", "Irreducible", "Partitions", "Stencil"),
    },
)
