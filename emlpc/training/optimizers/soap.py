"""SOAP (Vyas et al., 2024): Adam in the eigenbases of the covariances along each axis of each gradient.

A weight is already one block between two summands, so this serves any group. The moments and the
covariances are held in those bases, and each revision turns them all by one step of the QR iteration.
Until the first, the bases are the identity, and this is Adam.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir import build
from emlpc.ir.build import Formula
from emlpc.ir.tensors import Tensor
from emlpc.training.optimizers import LATEST, Formulas, Layouts, Optimizer, Slots, adam

_BASES, _COVARIANCES = "bases", "covariances"

_DECAYS = 0.95, 0.95
_MEMORY = 0.5  # the part of a covariance that outlasts a revision
_LONGEST = 256  # axis that is turned; the cost for each weight grows with its length
_DAMPING = 1e-6  # of the mean variance. Below it, rounding would choose the eigenvectors.
_FLOOR = 1e-6  # of a weight's mean second moment, so that rounding errors do not become steps
_AXES = "ibo"


def _turned_axes(name: str, shape: tuple[int, ...]) -> Iterator[tuple[int, str]]:
    """Yield each axis that has a basis, and that basis's name."""
    for axis, size in enumerate(shape):
        if 1 < size <= _LONGEST:
            yield axis, f"{name}/{axis}"


def _start(weights: Weights) -> Slots:
    sizes = {basis: x.shape[k] for name, x in weights.items() for k, basis in _turned_axes(name, x.shape)}
    return {
        **adam.start(weights),
        _BASES: {basis: np.eye(size) for basis, size in sizes.items()},
        _COVARIANCES: {basis: np.zeros((size, size)) for basis, size in sizes.items()},
    }


def _update(gradient: Formula, state: Formulas, now: Formulas, layouts: Layouts) -> Formulas:
    layout = layouts[LATEST]
    bases = layouts[_BASES].split(state[_BASES].tensor) if _BASES in layouts else {}

    def turned(vector: Formula, back: bool) -> dict[str, Tensor]:
        parts = layout.split(vector.tensor)
        for name, shape in layout.shapes.items():
            for axis, basis in _turned_axes(name, shape):
                matrix = f"n{_AXES[axis]}" if back else f"{_AXES[axis]}n"
                spec = f"{_AXES},{matrix}->{_AXES.replace(_AXES[axis], 'n')}"
                parts[name] = build.einsum(spec, parts[name], bases[basis])
        return parts

    own = turned(gradient, back=False)
    uphill, new = adam.direction(_DECAYS, Formula(layout.joined(own)), state, now)
    new = {**new, LATEST: state[LATEST] - now["rate"] * Formula(layout.joined(turned(uphill, back=True)))}
    if bases:
        new[_COVARIANCES] = state[_COVARIANCES] + Formula(
            layouts[_COVARIANCES].joined(_squares(own, layout.shapes))
        )
    return new


def _squares(gradients: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Return each gradient's product with itself, summed over all its axes but that of a basis."""
    return {
        basis: build.einsum(f"{_AXES},{_AXES.replace(_AXES[axis], 'n')}->{_AXES[axis]}n", x, x)
        for name, x in gradients.items()
        for axis, basis in _turned_axes(name, shapes[name])
    }


def _revise(slots: Slots) -> None:
    for name, first in slots[adam.FIRST].items():
        second = slots[adam.SECOND][name]
        for axis, basis in _turned_axes(name, first.shape):
            covariance = slots[_COVARIANCES][basis]
            turn = _towards_eigenvectors(covariance)
            slots[_BASES][basis][...] = slots[_BASES][basis] @ turn
            covariance[...] = _MEMORY * (turn.T @ covariance @ turn)
            for moments, matrix in (first, turn), (second, turn * turn):
                along = moments.swapaxes(axis, -1)
                along[...] = (along.reshape(-1, len(turn)) @ matrix).reshape(along.shape)
        np.maximum(second, _FLOOR * second.mean(), out=second)


def _towards_eigenvectors(covariance: Array) -> Array:
    """Return one step of the QR iteration, which takes the directions of most variance first."""
    variances = covariance.diagonal()
    damped = covariance + _DAMPING * variances.mean() * np.eye(len(variances), dtype=covariance.dtype)
    order = np.argsort(-variances, kind="stable")
    turn = np.empty_like(damped)
    turn[np.ix_(order, order)] = np.linalg.qr(damped[np.ix_(order, order)]).Q
    return turn


OPTIMIZER = Optimizer(_start, _update, partial(adam.corrections, _DECAYS), _revise, rate=0.01)
