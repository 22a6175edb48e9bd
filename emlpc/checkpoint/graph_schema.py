"""Format 1 of the block graph. Blocks are listed in order, and refer to earlier ones by number."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from emlpc.checkpoint.forms import (
    COUNT,
    FLAG,
    INDEX,
    LINE,
    NUMBER,
    TEXT,
    array,
    choice,
    many,
    one_of,
    optional,
    plain,
    record,
    require,
    table,
    through,
)
from emlpc.ir import bases as f
from emlpc.ir import blocks as b
from emlpc.ir.ops import FUNCTIONS

NAME = plain(str, str.isidentifier, "a name")
WEIGHT_NAME = plain(str, lambda name: name and name.isprintable() and "." not in name, "a weight's name")

_AXES = {"inputs": many(INDEX), "outputs": many(INDEX), "fibre": FLAG}
_KERNELS = {
    "Dense": record(f.Dense, **_AXES, elements=array(np.float64, 3)),
    "Orbits": record(f.Orbits, **_AXES, index=array(np.int64, 2), values=array(np.float64, 2)),
}
_FACTOR = choice(
    {
        **_KERNELS,
        "Irreducible": record(
            f.Irreducible, **_AXES, **dict.fromkeys(["into", "onto", "ends"], array(np.float64, 3))
        ),
        "Partitions": record(f.Partitions, **_AXES, size=COUNT, patterns=many(many(INDEX))),
        "Stencil": record(f.Stencil, **_AXES, grid=many(COUNT), window=many(COUNT), kernel=choice(_KERNELS)),
    }
)

_MIXING = choice(
    {
        "Slot": record(b.Slot, weight=WEIGHT_NAME, start=INDEX, count=COUNT),
        "array": array(np.float64, 3),
        "number": NUMBER,
    },
    lambda mixing: {b.Slot: "Slot", np.ndarray: "array"}.get(type(mixing), "number"),
)
_LABELS = record(b.Labels, copies=many(NAME), sites=many(NAME), fibre=many(NAME))
_COPIES = choice(
    {
        "range": record(lambda start, stop: range(start, stop), start=INDEX, stop=INDEX),
        "ndarray": array(np.int64, 1),
    }
)
_OP = choice(
    {
        "Read": record(b.Read, port=NAME, piece=INDEX),
        "Linear": record(b.Linear, terms=many(record(b.Term, mixing=_MIXING, basis=many(_FACTOR)))),
        "Couple": record(
            b.Couple,
            operands=many(_LABELS),
            result=_LABELS,
            sizes=table(NAME, COUNT),
            scale=NUMBER,
            tensor=optional(array(np.float64, 4)),
        ),
        "Pointwise": record(
            b.Pointwise, function=one_of(*FUNCTIONS, "power", "guarded_power"), exponent=NUMBER
        ),
        "Take": record(b.Take, copies=_COPIES),
        "Join": record(b.Join),
        "Noise": record(b.Noise, rate=NUMBER, stream=INDEX),
        "Watch": record(b.Watch),
        "Grad": record(b.Grad),
    }
)

_SHAPE = record(b.Shape, copies=COUNT, sites=many(COUNT), fibre=COUNT)
_PIECE = record(b.Piece, start=INDEX, dims=many(COUNT), order=many(INDEX), shape=_SHAPE)
_PORTS = table(NAME, record(b.Port, rep=TEXT, pieces=many(_PIECE), shuffle=optional(array(np.int64, 1))))
_WEIGHT = record(
    b.Weight, shape=many(COUNT), scale=NUMBER, mean=NUMBER, penalised=FLAG, kept=many(many(INDEX))
)


def _numbered(graph: b.BlockGraph) -> SimpleNamespace:
    numbers = {block: k for k, block in enumerate(graph.blocks)}
    listed = [
        SimpleNamespace(**{**vars(block), "inputs": [numbers[x] for x in block.inputs]}) for block in numbers
    ]
    results = {name: [numbers[y] for y in pieces] for name, pieces in graph.results.items()}
    return SimpleNamespace(**{**vars(graph), "blocks": listed, "results": results})


def _linked(blocks: Sequence[dict[str, Any]], results: Mapping[str, Sequence[int]], **rest: Any) -> Any:
    made: list[b.Block] = []

    def earlier(numbers: Sequence[int]) -> tuple[b.Block, ...]:
        require(all(k < len(made) for k in numbers), "a block is read before it is made")
        return tuple(made[k] for k in numbers)

    for block in blocks:
        made.append(b.Block(**{**block, "inputs": earlier(block["inputs"])}))
    return b.BlockGraph(results={name: earlier(numbers) for name, numbers in results.items()}, **rest)


GRAPH = through(
    record(
        _linked,
        name=NAME,
        group=LINE,
        inputs=_PORTS,
        outputs=_PORTS,
        layers=many(record(b.Layer, name=LINE, op=LINE, rep=TEXT)),
        weights=table(WEIGHT_NAME, _WEIGHT),
        blocks=many(record(dict, op=_OP, inputs=many(INDEX), shape=_SHAPE, layer=INDEX, rep=TEXT)),
        results=table(NAME, many(INDEX)),
    ),
    _numbered,
    lambda graph: graph,
)
