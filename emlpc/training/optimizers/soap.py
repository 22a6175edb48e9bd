"""SOAP (Vyas et al., 2024): Adam in the eigenbases of the covariances along each axis of each gradient.

A weight is already one block between two summands, so this serves any group. The moments and the
covariances are held in those bases, and each revision turns them all by one step of the QR iteration.
Until the first, the bases are the identity, and this is Adam. Weights of one shape are stacked.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod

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
_LONGEST = 256, 256, 128  # of a weight's axes that are turned. The last gains least for its cost.
_SHORT, _SAMPLES = 32, 1 / 6  # a longer axis needs so many vectors in a gradient for each of its entries
_DAMPING = 1e-6  # of the mean variance. Below it, rounding would choose the eigenvectors.
_FLOOR = 1e-6  # of a weight's mean second moment, so that rounding errors do not become steps
_AXES = "wibo"  # of a stack: weights, copies in, basis elements, copies out


def _stacks(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, list[str]]:
    """Return the names of the weights in each stack."""
    stacks: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        stacks.setdefault("x".join(map(str, shape)), []).append(name)
    return stacks


def _turned_axes(stack: str, shape: tuple[int, ...]) -> Iterator[tuple[int, str]]:
    """Yield each axis that has bases, and their name.

    A covariance from too few vectors is mostly noise, and steps in its eigenbasis generalise badly.
    """
    for axis, size in enumerate(shape[1:], 1):
        if 1 < size <= _LONGEST[axis - 1] and (size <= _SHORT or prod(shape[1:]) / size >= _SAMPLES * size):
            yield axis, f"{stack}/{axis}"


def _start(weights: Weights) -> Slots:
    stacks = _stacks({name: x.shape for name, x in weights.items()})
    stacked = {stack: np.stack([weights[name] for name in names]) for stack, names in stacks.items()}
    bases = {
        name: np.tile(np.eye(x.shape[axis]), (len(x), 1, 1))
        for stack, x in stacked.items()
        for axis, name in _turned_axes(stack, x.shape)
    }
    return {**adam.start(stacked), _BASES: bases, _COVARIANCES: {name: 0 * x for name, x in bases.items()}}


def _update(gradient: Formula, state: Formulas, now: Formulas, layouts: Layouts) -> Formulas:
    by_weight, by_stack = layouts[LATEST], layouts[adam.FIRST]
    stacks, parts = _stacks(by_weight.shapes), by_weight.split(gradient.tensor)
    bases = layouts[_BASES].split(state[_BASES].tensor) if _BASES in layouts else {}

    def turned(stack: str, x: Tensor, back: bool) -> Tensor:
        for axis, name in _turned_axes(stack, by_stack.shapes[stack]):
            matrix = f"wn{_AXES[axis]}" if back else f"w{_AXES[axis]}n"
            x = build.einsum(f"{_AXES},{matrix}->{_AXES.replace(_AXES[axis], 'n')}", x, bases[name])
        return x

    own, squares = {}, {}
    for stack, names in stacks.items():
        x = build.reshape(build.concat([parts[name] for name in names], 0), by_stack.shapes[stack])
        own[stack] = x = turned(stack, x, back=False)
        for axis, name in _turned_axes(stack, by_stack.shapes[stack]):
            squares[name] = build.einsum(f"{_AXES},{_AXES.replace(_AXES[axis], 'n')}->w{_AXES[axis]}n", x, x)
    uphill, moments = adam.direction(_DECAYS, Formula(by_stack.joined(own)), state, now)
    for stack, x in by_stack.split(uphill.tensor).items():
        x = turned(stack, x, back=True)
        parts |= {name: build.part(x, 0, k, k + 1) for k, name in enumerate(stacks[stack])}
    parts = {name: build.reshape(parts[name], shape) for name, shape in by_weight.shapes.items()}
    new = {**moments, LATEST: state[LATEST] - now["rate"] * Formula(by_weight.joined(parts))}
    if bases:
        new[_COVARIANCES] = state[_COVARIANCES] + Formula(layouts[_COVARIANCES].joined(squares))
    return new


def _revise(slots: Slots) -> None:
    for stack, first in slots[adam.FIRST].items():
        second = slots[adam.SECOND][stack]
        for axis, name in _turned_axes(stack, first.shape):
            bases, covariances = slots[_BASES][name], slots[_COVARIANCES][name]
            turns = _towards_eigenvectors(covariances)
            bases[...], covariances[...] = bases @ turns, _MEMORY * (turns.mT @ covariances @ turns)
            for moments, matrices in (first, turns), (second, turns * turns):
                along = moments.swapaxes(axis, -1)
                along[...] = (along.reshape(len(turns), -1, turns.shape[1]) @ matrices).reshape(along.shape)
        np.maximum(second, _FLOOR * second.mean((1, 2, 3), keepdims=True), out=second)


def _towards_eigenvectors(covariances: Array) -> Array:
    """Return one step of the QR iteration, which takes the directions of most variance first."""
    variances = np.linalg.diagonal(covariances)
    damping = _DAMPING * variances.mean(1)[:, None, None] * np.eye(variances.shape[1], dtype=variances.dtype)
    order = np.argsort(-variances, kind="stable")
    columns = (covariances + damping)[np.arange(len(order))[:, None], order].mT  # since it is symmetric
    return np.linalg.qr(columns).Q


OPTIMIZER = Optimizer(_start, _update, partial(adam.corrections, _DECAYS), _revise, rate=0.01)
