"""L-BFGS (Liu and Nocedal, 1989), on the loss of all the training data.

The updates only add up the loss and its gradient at a trial point. Each revision then accepts that point and
chooses the next direction, or goes back along the line. So a step is one evaluation, and most are accepted.
"""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir import build
from emlpc.ir.build import Formula
from emlpc.training.optimizers import LATEST, SCORED_LOSS, Formulas, Layouts, Optimizer, Slots

_ACCEPTED, _SUM, _LOSS = "accepted", "gradient_sum", "loss_sum"
_SEARCH = "search"  # its arrays are those of `_start`, in which all the weights are one vector

_MEMORY_NUMBERS, _FEWEST_PAIRS, _MOST_PAIRS = 2**21, 10, 100  # of moves and their changes of the gradient
_SUFFICIENT = 1e-4  # Armijo's: the part of the predicted fall that the loss must reach
_FIRST_MOVE = 0.1  # the length of the first, when no curvature is known
_MOST_RETREATS = 12  # along one line; after them, the memory is taken to be wrong


def _start(weights: Weights) -> Slots:
    size = sum(x.size for x in weights.values())
    pairs = min(max(_MEMORY_NUMBERS // size, _FEWEST_PAIRS), _MOST_PAIRS)
    search: dict[str, Array] = {
        name: np.zeros(()) for name in ("has_begun", "retreats", "pairs", "next_pair")
    }
    search |= {name: np.zeros(size) for name in ("gradient", "move")}
    search |= {name: np.zeros((pairs, size)) for name in ("moves", "changes")}
    sums = {name: np.zeros_like(x) for name, x in weights.items()}
    losses = {slot: {"loss": np.zeros(1)} for slot in (_LOSS, SCORED_LOSS)}
    return {_ACCEPTED: weights, _SUM: sums, _SEARCH: search, **losses}


def _update(gradient: Formula, state: Formulas, now: Formulas, layouts: Layouts) -> Formulas:
    loss = Formula(layouts[_LOSS].joined({"loss": build.reshape(now["loss"].tensor, [1])}))
    return {_SUM: state[_SUM] + gradient, _LOSS: state[_LOSS] + loss}


def _revise(slots: Slots) -> None:
    search, gradient = slots[_SEARCH], _flat(slots[_SUM])
    loss, before = (slots[slot]["loss"].item() for slot in (_LOSS, SCORED_LOSS))
    slope = float(search["gradient"] @ search["move"])
    is_finite = np.isfinite(loss) and np.isfinite(gradient).all()
    if not search["has_begun"] or (is_finite and loss <= before + _SUFFICIENT * slope):
        _remember(search, _flat(slots[LATEST]) - _flat(slots[_ACCEPTED]), gradient - search["gradient"])
        _fill(slots[_ACCEPTED], _flat(slots[LATEST]))
        slots[SCORED_LOSS]["loss"][...] = loss
        for name, value in ("gradient", gradient), ("has_begun", 1), ("retreats", 0):
            search[name][...] = value
        search["move"][...] = _next_move(search)
    elif search["retreats"] == _MOST_RETREATS:
        search["pairs"][...] = search["retreats"][...] = 0
        search["move"][...] = _next_move(search)
    else:  # to the least of the parabola through both losses, within bounds
        least = -slope / (2 * (loss - before - slope)) if is_finite and slope < 0 else 0
        search["move"][...] *= min(max(least, 0.1), 0.5)
        search["retreats"][...] += 1
    _fill(slots[LATEST], _flat(slots[_ACCEPTED]) + search["move"])
    for values in *slots[_SUM].values(), slots[_LOSS]["loss"]:
        values[...] = 0


def _remember(search: Weights, move: Array, change: Array) -> None:
    """Keep the pair in place of the oldest, unless the loss curves downwards along it."""
    if move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change) > 0:
        place, room = int(search["next_pair"]), len(search["moves"])
        search["moves"][place], search["changes"][place] = move, change
        search["next_pair"][...], search["pairs"][...] = (place + 1) % room, min(search["pairs"] + 1, room)
    elif move.any():  # the next move must be longer, to reach some curvature
        search["moves"][int(search["next_pair"]) - 1] *= 2


def _next_move(search: Weights) -> Array:
    """Return minus the estimated inverse Hessian times the gradient, by the two-loop recursion."""
    move = -search["gradient"]
    newest_first = int(search["next_pair"]) - 1 - np.arange(int(search["pairs"]))
    pairs = [(search["moves"][k], search["changes"][k]) for k in newest_first]
    if not pairs:
        return move * (_FIRST_MOVE / (np.linalg.norm(move) or 1))
    curvatures, parts = [s @ y for s, y in pairs], []
    for (s, y), curvature in zip(pairs, curvatures, strict=True):
        parts.append(s @ move / curvature)
        move -= parts[-1] * y
    move *= curvatures[0] / (pairs[0][1] @ pairs[0][1])
    for (s, y), curvature, part in reversed([*zip(pairs, curvatures, parts, strict=True)]):
        move += (part - y @ move / curvature) * s
    return move


def _flat(arrays: Weights) -> Array:
    return np.concatenate([x.ravel() for x in arrays.values()])


def _fill(arrays: Weights, vector: Array) -> None:
    start = 0
    for x in arrays.values():
        x.flat[:] = vector[start : start + x.size]
        start += x.size


OPTIMIZER = Optimizer(_start, _update, revise=_revise, full_batch=True, clip=None, scored=_ACCEPTED)
