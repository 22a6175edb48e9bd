"""Finding labels that contradict each other: a wrong sign or unit in outputs that come from one function.

Take forces and energies. A short trial on the forces alone, the *anchor*, predicts the energies too, and the
labels should be 1 times those. That is only a screen, because forces say little of some terms, such as those
that follow the volume. So two more trials learn the energies as well, at two scales. They differ in just
those terms, and with that difference partialled out, the regression gives the factor to a few percent.
A run is stopped only if, at last, a trial on the mended labels fits all the outputs clearly better than one
on the labels as they are. Labels that are merely noisy or hard fail to correlate, or gain nothing by it.
"""

from collections.abc import Mapping, Sequence
from math import copysign, log
from statistics import geometric_mean

import numpy as np

from emlpc.checkpoint.contents import Weights
from emlpc.training.trials import Fit, Trials
from emlpc.training.update import Plan

_STEPS = 150  # of the first trial
_RATE, _RATE_IF_TRAINED = 0.02, 0.004
_CORRELATED, _TRAINED, _CLOSE = 0.5, 0.8, 0.975  # correlations of labels and results
_WIDE, _NARROW = 2.5, 1.45  # factors that count as 1: usually, and where the anchor is fitted closely
_GAIN = 1.5  # of the mended labels, in the product of the outputs' relative errors


def looks_wrong(trials: Trials, names: Sequence[str], weights: Weights) -> bool:
    """Whether weights from later in a run follow some labels closely, but not at their size."""
    results = trials.results(weights)
    fits = [trials.fit(name, results) for name in names]
    return any(fit.correlation > _TRAINED and _is_off(fit.factor / fits[0].factor, _NARROW) for fit in fits)


def wrong_factors(trials: Trials, names: Sequence[str], weights: Weights, guess: float) -> dict[str, float]:
    """For each output whose labels are at fault, how many times too large they are. `names[0]` is the anchor.

    Two outputs alone cannot tell which is at fault. `guess` is how many times too large the anchor's labels
    would seem by themselves, unless the weights are trained ones, and so know better.
    """
    anchor, *others = names
    start = trials.results(weights)
    first, rate, base = trials.fit(anchor, start), _RATE, 1.0
    if first.correlation > _TRAINED:
        rate, base, guess = _RATE_IF_TRAINED, 1 / first.factor, first.factor
        if all(_agrees(trials.fit(name, start), first.factor, _NARROW) for name in others):
            return {}

    factors: dict[str, float] = dict.fromkeys(others, 1.0)  # over the anchor's
    for steps, scales in (_STEPS, (1, -1)), (3 * _STEPS, (1.5, 0.5)):
        weights = trials.trained(weights, {anchor: base}, Plan(steps, rate))
        alone = trials.results(weights)
        own = trials.fit(anchor, alone)
        if own.correlation < _CORRELATED:
            return {}
        tolerance = _NARROW if own.correlation > _CLOSE else _WIDE
        for name, factor in list(factors.items()):
            fit = trials.fit(name, alone)
            if steps == _STEPS and _agrees(fit, own.factor, tolerance):
                del factors[name]
                continue
            sizes = np.linalg.norm(alone[name]), np.linalg.norm(trials.labels[name])
            scale = base / factor if steps > _STEPS else sizes[0] / sizes[1] if all(sizes) else base
            plan = Plan(min(steps, 2 * _STEPS), rate / 2)
            both = (trials.trained(weights, {anchor: base, name: k * scale}, plan) for k in scales)
            partial = trials.fit(name, alone, *map(trials.results, both))
            fit = partial if partial.correlation > _CORRELATED else fit
            factors[name] = fit.factor / own.factor
            if fit.correlation < _CORRELATED or not _is_off(factors[name], tolerance):
                del factors[name]
        if not factors:
            return {}

    def misfit(wrong: Mapping[str, float]) -> float:
        """The sum of the logarithms of the relative errors, after a trial without these factors."""
        scales = {name: base * wrong.get(anchor, 1) / wrong.get(name, 1) for name in names}
        found = trials.results(trials.trained(weights, scales, Plan(2 * _STEPS, rate / 2)))
        labels = {name: trials.labels[name] * scale for name, scale in scales.items()}
        errors = [np.linalg.norm(found[k] - y) / np.linalg.norm(y) for k, y in labels.items() if y.any()]
        return float(np.log(np.clip(errors, 1e-3, 3)).sum())

    choices = _choices(anchor, others, factors, guess, first.correlation > _TRAINED)
    misfits = [misfit(choice) for choice in choices]
    return choices[np.argmin(misfits)] if misfit({}) - min(misfits) > log(_GAIN) else {}


def _choices(
    anchor: str, others: list[str], factors: dict[str, float], guess: float, is_known: bool
) -> list[dict[str, float]]:
    """Either the outputs that differ from the anchor are at fault, or the anchor is."""
    first, *rest = factors.values()
    if any(_is_off(factor / first, _WIDE) for factor in rest):
        return [factors]
    inverse = copysign(1 / geometric_mean(map(abs, factors.values())), first)
    if len(factors) < len(others):
        return [factors, {anchor: inverse}]
    if rest:  # it is the odd one out
        return [{anchor: inverse}]
    if not _is_off(-first, _WIDE):  # only the sign, as when forces are given as gradients
        return [factors if is_known and guess > 0 else {anchor: inverse}]
    return [{anchor: inverse} if abs(log(abs(guess / inverse))) < abs(log(abs(guess))) else factors]


def _agrees(fit: Fit, factor: float, tolerance: float) -> bool:
    return fit.correlation > _CORRELATED and not _is_off(fit.factor / factor, tolerance)


def _is_off(factor: float, tolerance: float) -> bool:
    return not 1 / tolerance < factor < tolerance
