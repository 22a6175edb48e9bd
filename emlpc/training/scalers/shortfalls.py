"""Outputs whose data the scalers had to leave far from mean 0 or RMS 1.

Some such models train well all the same, as `1e-3*tanh(...)` does on data of that size. So a shortfall draws
a warning before the run, and is an error after it only if the output was in fact fitted badly.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir.blocks import Block, Linear, Pointwise
from emlpc.ir.scalers import IDENTITY, Composition
from emlpc.ir.sets import Plain
from emlpc.model import Model
from emlpc.passes.offset_space import with_added
from emlpc.passes.offsets import Anchor, label_inputs
from emlpc.training.scalers.choose import mean_squares
from emlpc.training.scalers.least_squares import offset_space, solved
from emlpc.training.scalers.observed import Observed, observe, real_ports

_FAR = 100.0  # an offset's RMS over that of what it would leave
_LEAST_SIZE, _GREATEST_SIZE = 0.03, 100.0  # of an output that is not scaled
_LEAST_PROBABILITY = 1e-3  # a `sigmoid` reaches small values by its bias alone
_ROUNDING = 1e-9  # of the data's size; data that varies less is taken for a constant
_FEWEST_ROWS = 10  # for each fitted number; fewer would fit by chance

_ADVICE = {
    "own": (
        "is far from 0 beside its spread, and no bias of the model can hold that offset",
        "end the output in a `linear` layer with a bias, or a `sum` of one; or centre the data",
    ),
    "mask": (
        "is mostly an offset for each site in `{over}`, which no bias can hold",
        "end the output in `sum(linear(...)*{over}, ...)`, or subtract the offset from the data",
    ),
    "sum": (
        "is mostly an offset for each element of `{over}`, which the model cannot be given",
        "end the output in `sum(linear(...), {over})`, or subtract the offsets from the data",
    ),
}


class Shortfall(NamedTuple):
    """`spread` is the RMS of the data about its best offset, against which the fit is judged."""

    output: str
    problem: str
    hint: str
    spread: float


def shortfalls(model: Model, data: Dataset) -> Iterator[Shortfall]:
    graph, scalers = model.network.graph, model.network.scalers
    for name in real_ports(graph, data):
        if name in graph.inputs or graph.outputs[name].point:
            continue
        observed, scaler = list(observe(model, data, [name])), scalers.get(name, IDENTITY)
        rms = spread = balanced_rms(model, name, mean_squares(graph, scalers, observed))
        if rms <= _ROUNDING * balanced_rms(model, name, mean_squares(graph, {}, observed)):
            continue
        for composition in _possible_offsets(model, name, observed):
            left = _left_over(model, name, composition, observed)
            spread = min(spread, left) if left > _ROUNDING * rms else spread
            if _ROUNDING * rms < left < rms / _FAR:
                problem, hint = (text.format(over=composition.over) for text in _ADVICE[composition.how])
                yield Shortfall(name, f"the data of `{name}` {problem}", hint, left)
                break
        else:
            is_sigmoid = all(block.op == Pointwise("sigmoid") for block in graph.results[name])
            least = _LEAST_PROBABILITY if is_sigmoid else _LEAST_SIZE
            if not least < scaler.spread < _GREATEST_SIZE and np.isclose(scaler.spread, rms, 1, 0):
                problem = f"the data of `{name}` has an RMS of {rms:.2g}, and the source fixes its unit"
                hint = "multiply the output by `exp(param(Scalar))`, which frees its unit, "
                yield Shortfall(
                    name,
                    problem,
                    hint + f"or give the data in another, as with `--scale {name}={1 / rms:.0e}`",
                    spread,
                )


def balanced_rms(model: Model, name: str, squares: Mapping[str, Array]) -> float:
    return float(np.sqrt(np.mean(model.outputs[name].to_balanced(np.sqrt(squares[name])) ** 2)))


def _possible_offsets(model: Model, name: str, observed: list[Observed]) -> Iterator[Composition]:
    graph = model.network.graph
    yield Composition()
    if graph.outputs[name].per:
        return
    for over in (over for over, one in graph.sets.items() if isinstance(one, Plain)):
        yield Composition("sum", over, tuple(label_inputs(graph, over)[:1]))
    for source, rep in model.inputs.items():
        on_sites = rep.copies == 1 and all(kind.sites and kind.fibre.is_scalar for kind in rep.kinds)
        values = (one.samples.columns[source] for one in observed)
        if on_sites and not graph.inputs[source].per and all(np.isin(x, (0, 1)).all() for x in values):
            yield Composition("mask", source)


def _left_over(model: Model, name: str, composition: Composition, observed: list[Observed]) -> float:
    """The data's RMS about the best offsets of this kind, whether or not the model could be given them."""
    free = []
    for k, piece in enumerate(model.network.graph.outputs[name].pieces):
        block, identity = Block(Linear(()), (), piece.shape, 0), sparse.eye_array(piece.shape.copies)
        for one in {composition, Composition()}:
            free.append(Anchor("", block, {(name, k): {one._replace(labels=()): identity}}, one.labels))
    space = offset_space(model, free)
    if not space.size:
        return np.inf
    unknowns, fitted = solved(space, observed)
    rows = sum(np.count_nonzero(~np.isnan(one.values).all((1, 2))) for one in observed)
    if rows < _FEWEST_ROWS * fitted.sum() / model.outputs[name].copies:
        return np.inf
    return balanced_rms(
        model, name, mean_squares(space.graph, with_added({}, space.tables(unknowns)), observed)
    )
