"""The loss and its gradient as tensors, so that they fuse with the model. It equals that of `jax_loss.py`.

Beside the model's own arguments, each scored output has up to three, which `native_arguments.py` makes:

    NAME/values     its data, with 0 for what is missing
    NAME/factors    on each entry's error: 0 if it is missing, and 1 / elements for a sum over a set
    NAME/shares     each entry's part in the loss, with the output's weight. A logit's is 0 for a wrong class
"""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Port
from emlpc.ir.build import Formula
from emlpc.ir.program import Program
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.loops.simplify import Results, transformed
from emlpc.lower.reverse import gradients
from emlpc.training.features import Change
from emlpc.training.objective import Objective, fibres_of

LOSS = "/loss"  # among the results. No port or weight has a name that starts so.


def gradient_name(weight: str) -> str:
    return f"/gradient/{weight}"


def loss_results(
    objective: Objective, changes: Mapping[str, Change], program: Program, with_gradient: bool
) -> Results:
    """The loss, and the gradient of it and the penalty. The weights are in the coordinates of `changes`."""
    table = objective.graph.weights
    weights = {name: Tensor(t.Parameter(name), (), weight.shape) for name, weight in table.items()}
    plain = _to_model(changes, weights)
    outputs = transformed(program.outputs, lambda y: plain[y.op.name] if isinstance(y.op, t.Parameter) else y)
    loss = _sum(_output_losses(objective, outputs))
    if not with_gradient:
        return {LOSS: loss.tensor}
    relaxed = [Formula(plain[name]) for name, weight in table.items() if weight.penalised]
    total = loss + objective.settings.penalty * _sum(w * w for w in relaxed) if relaxed else loss
    slopes = gradients(total.tensor, list(weights.values()))
    return {LOSS: loss.tensor} | dict(zip(map(gradient_name, weights), slopes, strict=True))


def _to_model(changes: Mapping[str, Change], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As `features.to_model`."""
    plain = dict(weights)
    for name in changes:
        plain[name] = build.multiply(weights[name], Tensor(t.Argument(f"/gain/{name}"), (), ()))
    for name, (_, bias, response) in changes.items():
        if bias and response is not None:
            given = Tensor(t.Argument(f"/response/{name}"), (), response.shape)
            moved = build.reshape(build.einsum("ieb,ieo->bo", given, plain[name]), plain[bias].shape)
            plain[bias] = build.add(plain[bias], build.scale(moved, -1))
    return plain


def _output_losses(objective: Objective, outputs: Results) -> Iterator[Formula]:
    for name, (loss, _, _) in objective.scored.items():
        found = outputs[name]
        if not found.shape[1]:
            continue
        values, factors, shares = (
            Formula(Tensor(t.Argument(f"{name}/{part}"), (), found.shape))
            for part in ("values", "factors", "shares")
        )
        if name in objective.logits:
            yield _cross_entropy(found, shares.tensor, objective.logits[name])
        else:
            miss = _masked(Formula(found) - values, factors)
            yield shares * _errors(objective.port(name), loss, miss, objective.settings.delta)


def _masked(x: Formula, factors: Formula) -> Formula:
    """x · factors, but 0 where a factor is 0, even if x is not finite there."""
    is_finite = (1 + 0 * x).apply("zero_if_nan")
    nan_if_counted = ((is_finite - 1) * factors).apply("sqrt").apply("stop_gradient")
    return (x * factors).apply("zero_if_nan") + nan_if_counted


def _cross_entropy(found: Tensor, shares: Tensor, positions: Array) -> Formula:
    """(rows, labels, classes): each logit's share, times minus the logarithm of its probability."""

    def by_label(x: Tensor) -> Formula:
        return Formula(build.reshape(build.gather(x, 1, positions.ravel()), (x.shape[0], *positions.shape)))

    def over_classes(x: Formula, how: t.Reduction) -> Formula:
        return Formula(build.reshape(build.reduce(x.tensor, [2], how), (*x.tensor.shape[:2], 1)))

    own_shares = by_label(shares)
    logits = _masked(by_label(found), over_classes(own_shares, "sum").apply("step"))
    below_largest = logits - over_classes(logits, "max").apply("stop_gradient")
    return own_shares * (over_classes(below_largest.apply("exp"), "sum").apply("log") - below_largest)


def _errors(port: Port, loss: str, miss: Formula, delta: float) -> Formula:
    """The loss of each entry. A row holds the port's rep, once or for each cell."""
    cells = known(miss.tensor.shape[1]) // port.size
    if port.units is not None:
        miss *= Formula(build.constant(np.tile(1 / port.units, cells)[None]))
    if loss != "huber":
        return miss.apply("abs") if loss == "mae" else miss * miss
    squares = _fibre_means(port, (miss * miss).tensor, cells)
    excess = squares - delta**2
    is_far = excess.apply("step")
    far = (excess.apply("relu") + delta**2).apply("sqrt") - delta / 2
    return (1 - is_far) * squares * (1 / (2 * delta)) + is_far * far


def _fibre_means(port: Port, x: Tensor, cells: int) -> Formula:
    """Each entry's mean with the others of its vector or tensor."""
    rows = x.shape[0]
    by_cell = build.reshape(x, (rows, cells, port.size))
    groups = [fibres.reshape(-1, fibres.shape[-1]) for fibres in fibres_of(port)]
    if not groups:
        return Formula(x)
    alone = np.setdiff1d(np.arange(port.size), np.concatenate([group.ravel() for group in groups]))
    groups += [alone[:, None]] if alone.size else []
    parts = []
    for group in groups:
        shape = rows, cells, *group.shape
        means = build.reduce(build.reshape(build.gather(by_cell, 2, group.ravel()), shape), [3], "mean")
        repeated = build.broadcast(build.reshape(means, (*shape[:3], 1)), shape)
        parts.append(build.reshape(repeated, (rows, cells, group.size)))
    places = np.argsort(np.concatenate([group.ravel() for group in groups]))
    return Formula(build.reshape(build.gather(build.concat(parts, 2), 2, places), x.shape))


def _sum(terms: Iterator[Formula]) -> Formula:
    """Of all the entries of all the terms."""
    totals = (build.reduce(term.tensor, range(len(term.tensor.shape))) for term in terms)
    return Formula(reduce(build.add, totals, build.constant(0.0)))
