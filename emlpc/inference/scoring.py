"""How near a model's results are to their data, in the data's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.data.request import GROUP
from emlpc.inference.prediction import results
from emlpc.model import Model
from emlpc.native.choice import Engine


class Compared(NamedTuple):
    """One output's results and data, with NaN for data that is missing.

    For classes, `wanted` is (rows, labels) of indices, and `logits` gives each label's positions in `found`.
    For a sum over the set `summed`, `elements` is (rows, 1), its size in each sample.
    `groups` has each row's value of the key of `--by`, if there is one.
    For one of the model's own losses, `found` has its values, and `wanted` is NaN where they do not count.
    """

    found: Array
    wanted: Array
    logits: Array | None = None
    summed: str | None = None
    elements: Array | None = None
    groups: Array | None = None
    is_loss: bool = False


def compare(
    model: Model,
    params: Mapping[str, Any],
    data: Dataset,
    engine: Engine,
    summed: Mapping[str, str] | None = None,
) -> dict[str, Compared]:
    """Each result that has data, beside that data. `summed` has the set that an output is a sum over.

    Trajectories are compared with their rollouts, whose first state is given and does not count.
    """
    timed, summed = data.wanted.timed, summed or {}
    names = (
        list(model.inputs) if timed else [name for name in data.targets if data.interface.outputs[name].size]
    )
    if not names or not data.size:
        return {}
    found = results(model if timed else model.only(*names), params, data, engine, strict=False)
    groups = data.column(GROUP) if data.group_key else None
    compared = {}
    for name in names:
        elements = np.maximum(data.counts(summed[name]), 1)[:, None] if name in summed else None
        own = None if groups is None else found.spread(groups, found.per[name])
        ours, theirs = (values[:, int(timed) :] for values in (found.columns[name], data.column(name)))
        compared[name] = Compared(ours, theirs, data.logits.get(name), summed.get(name), elements, own)
    return compared


def by_group(compared: Compared) -> dict[str, Compared]:
    """The rows of each value of the key of `--by`. Those of samples that lack the key have empty text."""
    if compared.groups is None:
        return {}
    values, numbers = np.unique(compared.groups, return_inverse=True)
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    return {
        value: compared._replace(
            found=compared.found[rows],
            wanted=compared.wanted[rows],
            elements=None if compared.elements is None else compared.elements[rows],
            groups=None,
        )
        for value, rows in zip(values.tolist(), members, strict=True)
    }


@np.errstate(over="ignore", invalid="ignore")
def scores(compared: Compared) -> dict[str, float]:
    """A result that is not finite counts as wrong, and makes a mean error infinite or NaN."""
    known = ~np.isnan(compared.wanted)
    if not known.any():
        return {}
    if compared.is_loss:
        return {"mean": float(compared.found[known].mean())}
    if compared.logits is not None:
        return _class_scores(compared, known)
    errors = np.abs(compared.found - compared.wanted)
    mse = float(np.mean(errors[known] ** 2))
    table = {"mse": mse, "mae": float(np.mean(errors[known])), "rmse": mse**0.5}
    if compared.elements is not None:
        each = (errors / compared.elements)[known]
        table |= {"mae_per_element": float(each.mean()), "rmse_per_element": float(np.mean(each**2) ** 0.5)}
    return table


def _class_scores(compared: Compared, known: Array) -> dict[str, float]:
    logits, labels = compared.found[:, compared.logits][known], compared.wanted[known]
    finite_rows = np.isfinite(compared.found).all(-1, keepdims=True)  # `argmax` would pick the first NaN
    finite = np.broadcast_to(finite_rows, known.shape)[known]
    table = {"accuracy": float(np.mean(finite & (logits.argmax(-1) == labels)))}
    second = labels == 1
    if logits.shape[1] == 2 and 0 < second.sum() < len(second):
        worst = np.where(second, -np.inf, np.inf)
        table["auc"] = area_under_curve(np.where(finite, logits[:, 1] - logits[:, 0], worst), second)
    return table


def area_under_curve(margins: Array, positive: Array) -> float:
    """The ROC curve's area is the chance that a positive beats a negative. A tie counts half."""
    negatives = np.sort(margins[~positive])
    below = np.searchsorted(negatives, margins[positive], "left")
    not_above = np.searchsorted(negatives, margins[positive], "right")
    return float(np.mean(below + not_above) / (2 * len(negatives)))
