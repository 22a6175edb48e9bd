"""Stopping a run whose labels contradict each other, with the `--scale` that mends them."""

from collections.abc import Callable, Mapping
from math import log

import numpy as np

from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.data.formats.chunks import listed
from emlpc.diagnostics import Code, Fault
from emlpc.training.batches import Batches
from emlpc.training.contradictions import looks_wrong, wrong_factors
from emlpc.training.engines.stepper import Stepper
from emlpc.training.outputs import is_derivative, tied_outputs
from emlpc.training.trials import Trials

_FEWEST_STEPS = 20  # of a run that is checked
_SECOND_LOOK, _FEWEST_FOR_IT = 0.25, 1000  # the part of a run after which it comes, and that run's steps
_NEAR_UNIT, _NEAR_SIGN = 1.35, 2.0  # how far a measured factor may be from a unit's, or from -1

# The number that stands for 1 eV, 1 eV/Å and 1 eV/Å³ in other units.
_HARTREE, _BOHR = 27.211386, 0.52917721
_ENERGIES = {
    "kcal/mol": 23.060548,
    "kJ/mol": 96.485332,
    "meV": 1e3,
    "hartree": 1 / _HARTREE,
    "Ry": 2 / _HARTREE,
}
_FORCES = {f"{unit}/Å": x for unit, x in _ENERGIES.items() if unit != "Ry"} | {
    "kJ/mol/nm": 964.85332,
    "eV/nm": 10.0,
}
_FORCES |= {"hartree/bohr": _BOHR / _HARTREE, "Ry/bohr": 2 * _BOHR / _HARTREE, "eV/bohr": _BOHR}
_STRESSES = {"GPa": 160.21766, "kbar": 1602.1766, "MPa": 1.6021766e5, "bar": 1.6021766e6, "Pa": 1.6021766e11}
_STRESSES |= {"hartree/bohr³": _BOHR**3 / _HARTREE, "Ry/bohr³": 2 * _BOHR**3 / _HARTREE}


def check_labels(
    stepper: Stepper,
    batches: Batches,
    data: Dataset,
    steps: range,
    before: Weights,
    between_chunks: Callable[[], None],
) -> None:
    """After the round of these steps, which began with the weights `before`. Most rounds need no check.

    The first finds a wrong sign or a large factor. A later one finds small factors, which need a closer fit.
    """
    objective, total = stepper.objective, batches.steps
    is_second = total >= _FEWEST_FOR_IT and steps.start < _SECOND_LOOK * total <= steps.stop
    if objective.settings.trust_labels or objective.settings.ode or total < _FEWEST_STEPS:
        return
    if steps.start and not is_second:
        return
    for tied in tied_outputs(objective.graph, objective.scored.keys() - objective.logits.keys()):
        names = sorted(tied, key=lambda name: -data.known(name).sum())
        trials = Trials(stepper, batches, data, names, between_chunks)
        if steps.start and not looks_wrong(trials, names, before):
            continue
        units = _units(stepper, names)
        # Forces in eV/Å are seldom far from 1.
        guess = np.sqrt(np.mean(trials.labels[names[0]] ** 2)) if units[names[0]] is _FORCES else 1.0
        if factors := wrong_factors(trials, names, before, guess):
            raise _contradiction(data, names, factors, units)


def _units(stepper: Stepper, names: list[str]) -> dict[str, Mapping[str, float]]:
    """The units that each output may be in, if these are the outputs of an interatomic potential."""
    objective = stepper.objective
    derivatives = {name: objective.set_of(name) for name in names if is_derivative(objective.graph, name)}
    if not any(derivatives.values()):
        return {name: {} for name in names}
    return dict.fromkeys(names, _ENERGIES) | {
        name: _FORCES if per else _STRESSES for name, per in derivatives.items()
    }


def _contradiction(
    data: Dataset, names: list[str], factors: Mapping[str, float], units: Mapping[str, Mapping[str, float]]
) -> Fault:
    def mending(name: str, factor: float) -> tuple[str, str]:
        """The likely cause, and the flag. A factor that the data was already given stays in that."""
        known = {f"were in {unit}": x for unit, x in units[name].items()}
        distances = {cause: abs(log(abs(factor) / x)) for cause, x in known.items()}
        causes = [cause for cause in known if distances[cause] < log(_NEAR_UNIT)]
        causes.sort(key=distances.__getitem__)
        size = known[causes[0]] if causes else abs(factor)
        if factor < 0 and abs(log(-factor)) < log(_NEAR_SIGN):
            causes, size = [], 1
        reasons = [" or ".join(causes[:2]).replace("or were in", "or")] * bool(causes)
        reasons += ["had the other sign"] * (factor < 0)
        keys = data.keys.read[name]
        key = keys[0] if len(keys) == 1 else name
        given = {k.casefold(): x for k, x in data.wanted.reading.scale.items()}
        scale = np.sign(factor) / size * given.get(key.casefold(), given.get(name.casefold(), 1))
        return " and ".join(reasons), f"--scale {key}={scale:.{5 if causes else 3}g}"

    right = listed([name for name in names if name not in factors])
    problems, flags = [], []
    for name, factor in factors.items():
        reason, flag = mending(name, factor)
        problems.append(f"the labels of `{name}` are about {factor:.3g} times what those of {right} imply")
        problems[-1] += f", as if they {reason}" * bool(reason)
        flags.append(flag)
    hint = f"write `{' '.join(flags)}`"
    if len(names) == 2:
        [(wrong, factor)], [other] = factors.items(), set(names) - factors.keys()
        hint += f"; or, if `{wrong}` is right, `{mending(other, 1 / factor)[1]}`"
    hint += "; `--trust-labels` trains on them as they are"
    return Fault(Code.DATA, f"{data.source}: {'; and '.join(problems)}", hint)
