"""Stopping a run whose labels contradict each other, with the `--scale` that mends them."""

from collections.abc import Callable, Mapping
from math import copysign, log

from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.data.formats.chunks import listed
from emlpc.diagnostics import Code, Fault
from emlpc.ir.learned import is_derivative
from emlpc.training.contradictions import looks_wrong, wrong_factors
from emlpc.training.course import Course
from emlpc.training.objective import Objective
from emlpc.training.outputs import tied_outputs
from emlpc.training.scalers import Calibration
from emlpc.training.scalers.observed import rms
from emlpc.training.trials import Trials

_FEWEST_STEPS = 20  # of a run that is checked
_SECOND_LOOK, _FEWEST_FOR_IT = 0.25, 1000  # the part of a run after which it comes, and that run's steps
_NEAR_UNIT, _NEAR_SIGN = 1.35, 1.8  # how far a measured factor may be from a unit's, or from -1

_HARTREE, _BOHR, _KCAL, _KJ, _GPA = 27.211386, 0.52917721, 23.060548, 96.485332, 160.21766
_ENERGIES = {"kcal/mol": _KCAL, "kJ/mol": _KJ, "meV": 1e3, "hartree": 1 / _HARTREE, "Ry": 2 / _HARTREE}
_UNITS = {  # the number that stands for 1 eV, 1 eV/Å or 1 eV/Å³
    "energy": _ENERGIES,
    "force": {f"{unit}/Å": x for unit, x in _ENERGIES.items() if unit != "Ry"}
    | {"hartree/bohr": _BOHR / _HARTREE, "Ry/bohr": 2 * _BOHR / _HARTREE, "eV/bohr": _BOHR, "eV/nm": 10.0},
    "stress": {"GPa": _GPA, "kbar": 10 * _GPA, "MPa": 1e3 * _GPA, "bar": 1e4 * _GPA, "Pa": 1e9 * _GPA}
    | {"hartree/bohr³": _BOHR**3 / _HARTREE, "Ry/bohr³": 2 * _BOHR**3 / _HARTREE},
}
_USUAL = {"force": 1.0, "stress": 0.03}  # RMS, in those units


def check_labels(
    course: Course,
    calibration: Calibration,
    steps: range,
    before: Weights,
    between_chunks: Callable[[], None],
) -> None:
    """Check the labels after the round of these steps, which began with the weights `before`.

    Most rounds need no check.

    The first finds a wrong sign or a large factor. A later one finds small factors, which need a closer fit.
    """
    objective, total, data = course.stepper.objective, course.steps, calibration.data
    is_trained = bool(steps.start) or calibration.biases is None  # only drawn weights get biases
    is_second = total >= _FEWEST_FOR_IT and steps.start < _SECOND_LOOK * total <= steps.stop
    if objective.settings.trust_labels or objective.settings.ode or total < _FEWEST_STEPS:
        return
    if steps.start and not is_second:
        return
    for tied in tied_outputs(
        objective.graph, objective.scored.keys() - {*objective.logits, *objective.data_read}
    ):
        names = sorted(tied, key=lambda name: -data.known(name).sum())
        trials = Trials(course.for_trials, course.batches, data, names, between_chunks)
        if steps.start and not looks_wrong(trials, names, before):
            continue
        kinds = _kinds(objective, names)
        sizes = {name: rms(trials.labels[name]) for name in kinds}
        guesses = {
            name: sizes[name] / _USUAL[kind] for name, kind in kinds.items() if kind in _USUAL and sizes[name]
        }
        if factors := wrong_factors(trials, names, before, guesses, is_trained):
            raise _contradiction(data, names, factors, kinds)


def _kinds(objective: Objective, names: list[str]) -> dict[str, str]:
    """For a potential, each output's kind of quantity. A stress is likeliest to have the other sign."""
    derivatives = [name for name in names if is_derivative(objective.graph, name)]
    forces = {name: "force" for name in derivatives if objective.set_of(name)}
    stresses = {name: "stress" for name in derivatives if name not in forces}
    energies = {name: "energy" for name in names if name not in derivatives}
    return stresses | forces | energies if objective.interface.sets else {}


def _contradiction(
    data: Dataset, names: list[str], factors: Mapping[str, float], kinds: Mapping[str, str]
) -> Fault:
    def mending(name: str, factor: float) -> tuple[str, str]:
        """The likely cause, and the flag. Any factor that the data was already given is part of that."""
        size, reasons, units = abs(factor), [], _UNITS.get(kinds.get(name, ""), {})
        distances = sorted((abs(log(size / x)), unit) for unit, x in units.items())
        near = [unit for distance, unit in distances if distance < log(_NEAR_UNIT)]
        if factor < 0 and abs(log(size)) < log(_NEAR_SIGN):
            size = 1
        elif near:
            size, reasons = units[near[0]], [f"were in {' or '.join(near)}"]
        else:
            size = float(f"{size:.2g}")
        if factor < 0:
            reasons.append("had the other sign")
        key = keys[0] if len(keys := data.keys.read[name]) == 1 else name
        scale = data.wanted.reading.factor(name, key) / copysign(size, factor)
        return " and ".join(reasons), f"--scale {key}={scale:.5g}"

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
