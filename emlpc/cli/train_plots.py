"""Pictures of a run: the loss curve, and each output's results against its data."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.inference.scoring import Compared, scores
from emlpc.system.files import atomic_file
from emlpc.training.run import Report, best_report

_MOST_POINTS = 20_000  # in one panel
_COLUMNS = 3


def draw_losses(path: Path, history: Sequence[Report], title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes, steps = figure.subplots(), [report.step for report in history]
    axes.plot(steps, [report.training for report in history], label="training")
    if (best := best_report(history)).validation is not None:
        axes.plot(steps, [min(report.validation or 0.0, 1e30) for report in history], label="validation")
        axes.plot(best.step, min(best.validation, 1e30), "ko", label="weights kept")
    scale = "log" if all(min(report.training, report.validation or 1) > 0 for report in history) else "linear"
    axes.set(xlabel="step", ylabel="loss", yscale=scale, title=title)
    axes.legend(frameon=False)
    with atomic_file(path) as temporary:
        figure.savefig(temporary, dpi=150)


def draw_parity(path: Path, files: Mapping[str, Mapping[str, Compared]], title: str) -> None:
    """A panel for each file and output: numbers as points about the diagonal, and classes as counts."""
    from matplotlib.figure import Figure

    outputs = {
        f"{Path(file).name}\n{name}" if len(files) > 1 else name: compared
        for file, own in files.items()
        for name, compared in own.items()
        if scores(compared) and not compared.is_loss
    }
    columns, rows = min(max(len(outputs), 1), _COLUMNS), max(ceil(len(outputs) / _COLUMNS), 1)
    figure = Figure(figsize=(4 * columns, 4 * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    for number, (name, compared) in enumerate(outputs.items(), 1):
        axes = figure.add_subplot(rows, columns, number, xlabel="data", ylabel="model")
        draw = _draw_numbers if compared.logits is None else _draw_classes
        axes.set_title(f"{name}{draw(axes, compared)}", parse_math=False)
    with atomic_file(path) as temporary:
        figure.savefig(temporary, dpi=150)


def _draw_numbers(axes: Any, compared: Compared) -> str:
    """Gives the rest of the panel's title."""
    elements = 1 if compared.elements is None else compared.elements
    wanted, found = (np.ravel(values / elements) for values in (compared.wanted, compared.found))
    shown = np.flatnonzero(np.isfinite(wanted) & np.isfinite(found))
    shown = np.random.default_rng(0).permutation(shown)[:_MOST_POINTS]
    axes.scatter(wanted[shown], found[shown], s=6, alpha=0.5, linewidths=0, rasterized=True)
    middle = np.nanmean(wanted)
    axes.axline((middle, middle), slope=1, color="black", linewidth=0.5)
    axes.set_aspect("equal", "datalim")
    axes.locator_params(nbins=4)
    if compared.summed:
        return f" per {compared.summed}: RMSE {scores(compared)['rmse_per_element']:.3g}"
    return f": RMSE {scores(compared)['rmse']:.3g}"


def _draw_classes(axes: Any, compared: Compared) -> str:
    known = ~np.isnan(compared.wanted)
    logits = compared.found[:, compared.logits][known]
    edges = np.arange(logits.shape[1] + 1) - 0.5
    *_, image = axes.hist2d(compared.wanted[known], logits.argmax(-1), [edges, edges], cmap="Blues")
    axes.figure.colorbar(image, ax=axes, label="count")
    axes.locator_params(integer=True)
    return f": accuracy {scores(compared)['accuracy']:.3g}"
