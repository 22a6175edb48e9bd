"""Finding labels that contradict each other: a wrong sign or unit in outputs that come from one function.

Take forces and energies. A short trial on the forces alone, the *anchor*, predicts the energies too, and the
labels should be 1 times those. That is only a screen, because forces say little of some terms, such as those
that follow the volume. So two more trials learn the energies as well, at two scales. They differ in just
those terms, and with that difference partialled out, the regression gives the factor itself.
A run is stopped only if, at last, a trial on the mended labels fits the outputs better than one on the
labels as they are. Labels that are merely noisy or hard fail to correlate, or gain nothing by it.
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
_CORRELATED, _TRAINED, _CLOSE = 0.45, 0.8, 0.975  # correlations of labels and results
_WIDE, _NARROW = 2.5, 1.45  # factors that count as 1: usually, and where the fits are close
_GAIN = 1.15  # of the mended labels, in the product of the outputs' relative errors


def looks_wrong(trials: Trials, names: Sequence[str], weights: Weights) -> bool:
    """Whether weights from later in a run follow some labels closely, but not at their size."""
    results = trials.results(weights)
    fits = [trials.fit(name, results) for name in names]
    return any(fit.correlation > _TRAINED and _is_off(fit.factor / fits[0].factor, _NARROW) for fit in fits)


def wrong_factors(
    trials: Trials, names: Sequence[str], weights: Weights, guesses: Mapping[str, float], is_trained: bool
) -> dict[str, float]:
    """For each output whose labels are at fault, how many times too large they are. `names[0]` is the anchor.

    Two outputs alone cannot tell which is at fault. `guesses` then says how many times too large some labels
    seem by themselves, with the likeliest to have a wrong sign first. Trained weights know better.
    """
    anchor, *others = names
    start = trials.results(weights)
    fits, rate, base = {name: trials.fit(name, start) for name in names}, _RATE, 1.0
    if is_trained and fits[anchor].correlation > _TRAINED:
        if all(_agrees(fits[name], fits[anchor].factor, _NARROW) for name in others):
            return {}
        base = 1 / fits[anchor].factor
        rate = trials.gentle_rate(weights, {anchor: base}, _RATE_IF_TRAINED)
        guesses = {**guesses, **{name: fit.factor for name, fit in fits.items() if fit.correlation}}

    factors: Mapping[str, float | None] = dict.fromkeys(others)
    for steps in _STEPS, 3 * _STEPS:
        weights = trials.trained(weights, {anchor: base}, Plan(steps, rate))
        factors = found = _suspects(trials, anchor, base, weights, factors, rate / 2)
        if not found:
            return {}

    def misfit(wrong: Mapping[str, float]) -> float:
        """The sum of the logarithms of the relative errors, after a trial without these factors."""
        scales = {name: base * wrong.get(anchor, 1) / wrong.get(name, 1) for name in names}
        results = trials.results(trials.trained(weights, scales, Plan(2 * _STEPS, rate / 2)))
        labels = {name: trials.labels[name] * scale for name, scale in scales.items()}
        errors = [np.linalg.norm(results[k] - y) / np.linalg.norm(y) for k, y in labels.items() if y.any()]
        return float(np.log(np.clip(errors, 1e-3, 3)).sum())

    choices = _choices(anchor, others, found, guesses)
    misfits = [misfit(choice) for choice in choices]
    return choices[np.argmin(misfits)] if misfit({}) - min(misfits) > log(_GAIN) else {}


def _suspects(
    trials: Trials,
    anchor: str,
    base: float,
    weights: Weights,
    earlier: Mapping[str, float | None],
    rate: float,
) -> dict[str, float]:
    """The outputs whose factor over the anchor's is not 1. Any earlier estimates are refined.

    The weights have learned the anchor alone, from its labels times `base`.
    """
    alone, found = trials.results(weights), {}
    own = trials.fit(anchor, alone)
    tolerance = _NARROW if own.correlation > _CLOSE else _WIDE
    for name, factor in earlier.items() if own.correlation > _CORRELATED else ():
        fit, size = trials.fit(name, alone, whitened=not factor), np.linalg.norm(trials.labels[name])
        if factor:
            plan, scales = Plan(2 * _STEPS, rate), np.array([1.5, 0.5]) * base / factor
        elif size and not _agrees(fit, own.factor, tolerance):
            plan, scales = Plan(_STEPS, rate), np.array([1, -1]) * np.linalg.norm(alone[name]) / size
        else:
            continue
        both = [trials.results(trials.trained(weights, {anchor: base, name: x}, plan)) for x in scales]
        partial = trials.fit(name, alone, *both, whitened=not factor)
        if partial.correlation > _CORRELATED or factor or fit.correlation < _CLOSE:
            fit = partial  # the anchor alone can correlate well at a wrong factor, so it never decides
        ratio, is_precise = fit.factor / own.factor, partial.correlation > _TRAINED
        if fit.correlation > _CORRELATED and _is_off(ratio, tolerance if is_precise else _WIDE):
            found[name] = ratio
    return found


def _choices(
    anchor: str, others: Sequence[str], factors: dict[str, float], guesses: Mapping[str, float]
) -> list[dict[str, float]]:
    """Either the outputs that differ from the anchor are at fault, or the anchor is."""
    first, *rest = factors.values()
    inverse = {anchor: copysign(1 / geometric_mean(map(abs, factors.values())), first)}
    if any(_is_off(factor / first, _WIDE) for factor in rest):
        return [factors]
    if len(others) > 1:
        return [inverse] if len(factors) == len(others) else [factors, inverse]
    both = factors | inverse
    if _is_off(-first, _WIDE):
        gains = {name: abs(log(abs(x))) - abs(log(abs(x / both[name]))) for name, x in guesses.items()}
        culprit = max(both, key=lambda name: gains.get(name, 0))
    else:  # only the sign is wrong
        culprit = min(guesses, key=lambda name: guesses[name] > 0, default=anchor)
    return [{culprit: both[culprit]}]


def _agrees(fit: Fit, factor: float, tolerance: float) -> bool:
    return fit.correlation > _CORRELATED and not _is_off(fit.factor / factor, tolerance)


def _is_off(factor: float, tolerance: float) -> bool:
    return not 1 / tolerance < factor < tolerance
