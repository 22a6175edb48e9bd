"""Tables and plots of the results so far, beside the published figures."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from examples.paper.cells import GROUPS, SEEDS, SIZES, cells
from examples.paper.tasks import TIME_STEP

Runs = Mapping[tuple[str, str, int], list[Mapping[str, Any]]]  # the seeds of each task, label and size

# From the result files of mfinzi/equivariant-MLP: the mean test error of three trials, at each of SIZES.
PUBLISHED = {
    ("o5", "EMLP O(5)"): (0.152, 0.0408, 0.0344, 0.0170, 0.0310, 0.0130, 0.0273),
    ("o5", "MLP"): (28.1, 2.83, 0.248, 0.0892, 0.0623, 0.0616, 0.0622),
    ("o5", "MLP augmented"): (0.476, 0.397, 0.0936, 0.0633, 0.0889, 0.0702, 0.0672),
    ("inertia", "EMLP O(3)"): (4.11, 1.44, 0.303, 0.136, 0.0281, 0.0180, 0.0141),
    ("inertia", "MLP"): (13.4, 7.91, 4.94, 3.24, 0.840, 0.154, 0.112),
    ("inertia", "MLP augmented"): (4.64, 1.78, 0.464, 0.130, 0.112, 0.112, 0.106),
    ("scattering", "EMLP O(1,3)"): (0.540, 8.88e-3, 1.95e-3, 3.30e-4, 2.66e-4, 2.64e-4, 1.58e-4),
    ("scattering", "MLP"): (0.733, 0.733, 0.697, 0.364, 0.0504, 0.0166, 0.0120),
    ("scattering", "MLP augmented"): (0.627, 0.190, 0.0397, 0.0125, 0.0108, 0.0134, 0.0118),
}
PUBLISHED_ROLLOUTS = {
    f"{model} {group}": error
    for model, errors in (
        ("Ode", (0.0192, 0.0518, 0.0361, 0.0482)),
        ("Hamiltonian", (0.0121, 0.0145, 0.0132, 0.0281)),
    )
    for group, error in zip((*GROUPS["pendulum"], "MLP"), errors, strict=True)
}


def report(experiment: str, results: Mapping[str, Mapping[str, Any]], folder: Path) -> str:
    """Markdown. A plot is written into the folder."""
    runs: dict[tuple[str, str, int], list[Mapping[str, Any]]] = {}
    for cell in cells(experiment):
        found = runs.setdefault((cell.task, cell.label, cell.rows), [])
        found += [results[cell.name]] if cell.name in results else []
    if experiment in ("best", "tuned"):
        return _best(runs)
    if any(runs.values()):
        draw, name = (
            (_draw_rollouts, "rollouts") if experiment == "pendulum" else (_draw_sizes, "data-efficiency")
        )
        draw(runs).savefig(folder / f"{name}.png", dpi=110)
    return _pendulum(runs) if experiment == "pendulum" else _regression(runs)


def _number(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-") if value < 1e-3 else f"{value:.3g}"


def _mean(runs: Sequence[Mapping[str, Any]], key: str = "error", spread: bool = False) -> str:
    """A cell that lacks some seeds says how many it has."""
    if not runs:
        return "not run"
    values = [run[key] for run in runs]
    text = _number(np.mean(values))
    if spread and len(runs) > 1:
        text += f" ({_number(min(values))} to {_number(max(values))})"
    return text if len(runs) == len(SEEDS) or key != "error" else f"{text} [{len(runs)}]"


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _cost(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The slowest seed is the one that had to compile."""
    return [f"{runs[0]['steps']:,}", f"{max(run['cpu_seconds'] for run in runs):.0f}"] if runs else ["", ""]


def _best(runs: Runs) -> str:
    rows = ([task, n, f"`{label}`", _mean(r, spread=True), *_cost(r)] for (task, label, n), r in runs.items())
    return _table(["task", "n", "model", "test error (range)", "steps", "CPU seconds"], rows)


def _regression(runs: Runs) -> str:
    tables = []
    for task in dict.fromkeys(task for task, _, _ in runs):
        rows = []
        for label in dict.fromkeys(label for own, label, _ in runs if own == task):
            rows.append([label, *(_mean(runs[task, label, n]) for n in SIZES)])
            if (task, label) in PUBLISHED:
                rows.append(["*published*", *(f"*{_number(x)}*" for x in PUBLISHED[task, label])])
        tables.append(_table([f"{task}, n =", *SIZES], rows))
    return "\n\n".join(tables)


def _pendulum(runs: Runs) -> str:
    rows = []
    for (_, label, _), r in runs.items():
        drifts = (_mean(r, key) if r else "" for key in ("energy_drift", "momentum_drift"))
        rows.append([label, _mean(r, spread=True), PUBLISHED_ROLLOUTS[label], *drifts, *_cost(r)])
    drift = "energy drift", "angular momentum drift"
    return _table(["model", "rollout error (range)", "published", *drift, "steps", "CPU seconds"], rows)


def _draw_sizes(runs: Runs) -> Figure:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    for axes, task in zip(figure.subplots(1, 3), dict.fromkeys(task for task, _, _ in runs), strict=True):
        for k, label in enumerate(dict.fromkeys(label for own, label, _ in runs if own == task)):
            colour = {"MLP": "C3", "MLP augmented": "C1"}.get(label) or ("C0", "C2", "C4")[k]
            errors = {
                n: [run["error"] for run in runs[task, label, n]] for n in SIZES if runs[task, label, n]
            }
            if errors:
                low, mean, high = ([*map(f, errors.values())] for f in (min, np.mean, max))
                axes.plot(list(errors), mean, "o-", color=colour, markersize=4, label=label)
                axes.fill_between(list(errors), low, high, color=colour, alpha=0.15, linewidth=0)
            if (task, label) in PUBLISHED:
                axes.plot(SIZES, PUBLISHED[task, label], ":", color=colour)
        axes.plot([], [], ":", color="grey", label="published")
        axes.set(title=task, xlabel="training rows", ylabel="test MSE", xscale="log", yscale="log")
        axes.legend(frameon=False, fontsize=8)
    return figure


def _draw_rollouts(runs: Runs) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for (_, label, _), found in runs.items():
        if found:
            model, group = label.split()
            errors = np.exp(np.log([run["by_time"] for run in found]).mean(0))
            times = TIME_STEP * (4 + 5 * np.arange(len(errors)))
            colour = dict(zip(GROUPS["pendulum"], ("C0", "C2", "C4"), strict=True)).get(group, "C3")
            axes.plot(times, errors, "-" if model == "Hamiltonian" else "--", color=colour, label=label)
    axes.set(xlabel="time (s)", ylabel="relative error of the state", yscale="log")
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure
