"""Moving samples by random group elements, for `--augment`."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.samples.columns import Samples
from emlpc.training.objective import Objective

_ELEMENTS, _FEWEST_ELEMENTS = 2, 16  # fresh group elements for each step, and in a chunk


def augmented(objective: Objective, samples: Samples, steps: range) -> Samples:
    """The samples of these steps, which take the elements in turn. They are rounded after they are moved.

    Scalers commute with the group. Edges stay, since a search needs a group that keeps lengths.
    """
    model, settings = objective.model, objective.settings
    rng = np.random.default_rng([settings.seed, 2, steps.start])
    count = min(max(_ELEMENTS * len(steps), _FEWEST_ELEMENTS), samples.size)
    elements, reps = [model.group.sample(rng) for _ in range(count)], {**model.inputs, **model.outputs}
    moved = {name: x for name, x in samples.columns.items() if name in reps and x.dtype.kind == "f"}
    for name in (name for name in list(moved) if not objective.port(name).labels):
        logits, turns = objective.logits.get(name), samples.owners(samples.per[name]) % count
        values = moved[name].copy() if logits is None else _one_hot(moved[name], logits)
        ends = np.bincount(turns, minlength=count).cumsum()[:-1]
        for element, rows in zip(elements, np.split(np.argsort(turns, kind="stable"), ends), strict=True):
            values[rows] = reps[name].act(element, values[rows])
        moved[name] = values if logits is None else _classes(values[:, logits])
    return samples.with_columns({name: values.astype(settings.dtype) for name, values in moved.items()})


def _one_hot(classes: Array, logits: Array) -> Array:
    """Classes as one-hot rows in the output's layout, on which the group acts.

    A missing class is all zeros.
    """
    hot = np.zeros((len(classes), logits.size))
    hot[:, logits] = classes[..., None] == np.arange(logits.shape[1])
    return hot


def _classes(hot: Array) -> Array:
    return np.where(hot.max(-1) > 0.5, hot.argmax(-1), np.nan)
