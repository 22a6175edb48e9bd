"""The loss of a batch as a tensor program, in the network's units.

Beside the model's results, it reads up to three arguments for each scored output:

    data        (rows, columns): the numbers, or the classes' indices; NaN where there is none
    weight      (rows, 1): the factor on each entry's loss, which is 0 for padding
    fraction    (rows, 1): for a sum over a set, 1 over its number of terms, so that its error is per element

One of the model's own losses is a result in the data's units. It has only a weight, (rows, columns).
"""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir.blocks import Port
from emlpc.ir.build import Formula
from emlpc.ir.scalers import IDENTITY
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.passes.offsets import coordinates
from emlpc.training.objective import MEAN, Objective
from emlpc.training.update import argument, key

LOSS = key("loss")


def target_key(output: str, part: str) -> str:
    return key(f"{output}/{part}")


def batch_loss(objective: Objective, results: Mapping[str, Tensor]) -> Tensor:
    """A result counts for nothing where it has no data, even if it is not finite there."""
    terms = []
    for name, (loss, _, summed) in objective.scored.items():
        rows, columns = (found := results[name]).shape
        if not columns:
            continue
        if loss == MEAN:
            weight = Formula(argument(f"{name}/weight", rows, columns))
            terms.append(weight * (weight > 0).where(Formula(found), 0))
            continue
        logits = objective.logits.get(name)
        data = Formula(argument(f"{name}/data", rows, columns if logits is None else len(logits)))
        weight = data.equals(data).where(Formula(argument(f"{name}/weight", rows, 1)), 0)
        if logits is not None:
            terms.append(weight * _cross_entropy(found, data, weight, logits))
            continue
        error = (weight > 0).where(Formula(found) - data, 0)
        error /= objective.model.network.scalers.get(name, IDENTITY).spread
        if summed:
            error *= Formula(argument(f"{name}/fraction", rows, 1))
        terms.append(weight * _entry_losses(objective.port(name), loss, error, objective.settings.delta))
    return _sum(terms)


def penalty(objective: Objective, weights: Mapping[str, Tensor]) -> Tensor:
    """The squared norm of the weights that `relax` adds, times its setting."""
    relaxed = [Formula(weights[name]) for name, one in objective.graph.weights.items() if one.penalised]
    return build.scale(_sum(weight * weight for weight in relaxed), objective.settings.penalty)


def _cross_entropy(found: Tensor, data: Formula, weight: Formula, positions: Array) -> Formula:
    """(rows, labels). `positions` is (labels, classes): where each logit is in a row."""
    rows, (labels, classes) = found.shape[0], positions.shape

    def each_label(x: Tensor) -> Formula:
        return Formula(build.reshape(x, (rows, labels, 1)))

    logits = Formula(build.reshape(build.gather(found, 1, positions.ravel()), (rows, labels, classes)))
    logits = (each_label(weight.tensor) > 0).where(logits, 0).stored()
    logits -= each_label(build.reduce(logits.apply("stop_gradient").tensor, [2], "max"))
    is_right = each_label(data.tensor).equals(Formula(build.constant(np.arange(classes)[None, None])))
    total, right = (build.reduce(x.tensor, [2]) for x in (logits.apply("exp"), is_right.where(logits, 0)))
    return Formula(total).apply("log") - Formula(right)


def _entry_losses(port: Port, loss: str, error: Formula, delta: float) -> Formula:
    """A row holds the port's rep once, or once for each cell or time."""
    repeats = known(error.tensor.shape[1]) // port.size
    if port.units is not None:  # in balanced coordinates, so that a large one cannot drown a small one
        error *= Formula(build.constant(np.tile(1 / port.units, repeats)[None]))
    if loss != "huber":
        return error.apply("abs") if loss == "mae" else error * error
    squares = _fibre_means(port, (error * error).tensor, repeats)
    is_near = squares < delta**2
    length = is_near.where(delta**2, squares).apply("sqrt")  # whose derivative at 0 would be infinite
    return is_near.where(squares / (2 * delta), length - delta / 2)


def _fibre_means(port: Port, x: Tensor, repeats: int) -> Formula:
    """Each entry's mean with the others of its vector or tensor. No rotation changes such a mean square."""
    first = np.arange(port.size)  # of each coordinate's fibre
    for piece in port.pieces:
        places = coordinates(port, piece)
        first[places] = places[..., :1]
    _, fibres, sizes = np.unique(first, return_inverse=True, return_counts=True)
    if len(sizes) == port.size:
        return Formula(x)
    sums = build.segment(
        build.reshape(x, (x.shape[0], repeats, port.size)), 2, build.indices(fibres), len(sizes)
    )
    means = build.multiply(sums, build.constant(1 / sizes[None, None]))
    return Formula(build.reshape(build.gather(means, 2, fibres), x.shape))


def _sum(terms: Iterable[Formula]) -> Tensor:
    """The sum of all the entries of all the terms."""
    totals = (build.reduce(term.tensor, range(len(term.tensor.shape))) for term in terms)
    return reduce(build.add, totals, build.constant(0.0))
