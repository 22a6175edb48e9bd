"""Short trial runs on rescaled labels, and the regression of the labels on what those runs predict.

A trial takes the run's own compiled step and batches, and leaves the run's state alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.inference.running import Runner
from emlpc.native.choice import Engine
from emlpc.samples.columns import Samples
from emlpc.training.batches import Batches, Chunk
from emlpc.training.engines.stepper import Stepper
from emlpc.training.features import to_model
from emlpc.training.gentle_rate import gentle_rate
from emlpc.training.hosts import from_first_host
from emlpc.training.loss import target_key
from emlpc.training.update import LATEST, Plan

_JUDGED_BATCHES, _FEWEST_JUDGED, _MOST_JUDGED = 16, 96, 512  # the samples on which a trial is judged
_OUTLIER = 3  # times the upper quartile of the rows' sizes; a larger row counts as if it had that size
_MOST_WHITENED, _LEAST_SPREAD = 9, 0.003  # columns; and a direction's spread, over the largest
_SIGNIFICANT = 4.5  # Student's t


class Fit(NamedTuple):
    """The labels are `factor` times the results, with this `correlation`; 0 if that could be chance."""

    factor: float
    correlation: float


class Trials:
    """Labels and results are those of the outputs `names`, less what an offset could explain.

    `between_chunks` is called during each trial, and may raise to end it.
    """

    def __init__(
        self,
        stepper: Stepper,
        batches: Batches,
        data: Dataset,
        names: Sequence[str],
        between_chunks: Callable[[], None],
    ) -> None:
        self._stepper, self._batches, self._between_chunks = stepper, batches, between_chunks
        self._model = stepper.objective.model.only(*names)
        count = np.clip(_JUDGED_BATCHES * stepper.objective.settings.batch, _FEWEST_JUDGED, _MOST_JUDGED)
        with_data = (np.flatnonzero(data.known(name)) for name in names)
        chosen = [np.random.default_rng(0).permutation(own)[:count] for own in with_data]
        self._samples = data.take(np.unique(np.concatenate(chosen)))
        self._residuals = {name: _Residual(stepper, self._samples, name) for name in names}
        self.labels = {name: own(self._samples.columns[name]) for name, own in self._residuals.items()}

    def trained(self, weights: Weights, scales: Mapping[str, float], plan: Plan) -> Weights:
        """The weights after a trial on the outputs in `scales`, whose labels are multiplied by those.

        All trials take the same batches, so that their differences are not noise.
        """
        stepper, done = self._stepper, 0
        state = stepper.place(stepper.update.start(weights))
        for chunk in self._chunks(scales, plan.steps):
            state, _ = stepper.train(state, chunk, done, plan)
            done += chunk.used
        return stepper.fetch(state)[LATEST]

    def gentle_rate(self, weights: Weights, scales: Mapping[str, float], highest: float) -> float:
        return gentle_rate(self._stepper, next(self._chunks(scales, 1)), weights, highest)

    def _chunks(self, scales: Mapping[str, float], steps: int) -> Iterator[Chunk]:
        stepper = self._stepper
        factors = {target_key(name, "data"): scale for name, scale in scales.items()}
        factors |= {target_key(name, "weight"): 0 for name in stepper.objective.scored if name not in scales}
        for chunk in self._batches.training(range(steps)):
            self._between_chunks()
            columns = {key: chunk.samples.columns[key] * float(x) for key, x in factors.items()}
            scaled = chunk._replace(samples=chunk.samples.with_columns(columns))
            yield scaled._replace(arrays=stepper.arranged(scaled))

    def results(self, weights: Weights) -> dict[str, Array]:
        engine: Engine = "native" if self._stepper.objective.settings.engine == "native" else "jax"
        found = Runner(self._model, to_model(self._stepper.changes, weights), engine, strict=False)(
            self._samples
        )
        return {name: from_first_host(own(found.columns[name])) for name, own in self._residuals.items()}

    def fit(self, name: str, *results: Mapping[str, Array], whitened: bool = False) -> Fit:
        """Regress the labels on the first results, with their differences from the others partialled out.

        With `whitened`, each direction of a row counts alike. A wrong unit is in all of them, and a stress's
        shears follow from the forces better than its pressure, which would drown them.
        """
        columns = [own[name] for own in (self.labels, *results)]
        if whitened and columns[0].any() and columns[0].shape[1] <= _MOST_WHITENED:
            _, spreads, axes = np.linalg.svd(columns[0], full_matrices=False)
            kept = spreads > _LEAST_SPREAD * spreads[0]
            columns = [x @ axes[kept].T / spreads[kept] for x in columns]
        labels, first, *others = map(np.ravel, columns)
        both = np.stack([first, labels], 1)
        if not (np.isfinite([first, *others]).all() and both.any(0).all()):
            return Fit(1, 0)
        x, y = _without(np.reshape(others, (-1, len(first))).T - first[:, None], both).T
        correlation = abs(x @ y) / (np.linalg.norm(x) * np.linalg.norm(y))
        freedom = self._residuals[name].freedom - len(results)
        is_significant = correlation**2 * freedom > _SIGNIFICANT**2 * max(1 - correlation**2, 1e-6)
        return Fit(float(x @ y / (x @ x)), float(correlation)) if is_significant else Fit(1, 0)


class _Residual:
    """A map from an output's values to those of its rows that have data, less their fit by the labels of
    elements and samples. A sum counts per element, and an outlier of the data is weighed down.
    """

    def __init__(self, stepper: Stepper, samples: Samples, name: str) -> None:
        per, summed, labels = samples.per[name], stepper.objective.scored[name].summed, samples.columns[name]
        design = [np.ones((len(labels), 1))]
        for key, port in stepper.objective.interface.inputs.items():
            if port.labels and port.size == 1 and (per is None or port.per in (per, None)):
                hot = samples.columns[key] == np.unique(samples.columns[key])
                if port.per and port.per != per:
                    counts = np.stack([samples.summed(x, port.per) for x in hot.T], 1)
                    hot = counts / np.maximum(samples.counts(port.per), 1)[:, None]
                design.append(hot if port.per else samples.spread(hot, per))
        self._rows = ~np.isnan(labels).any(1)
        self._design = np.hstack(design)[self._rows]
        self._scale = 1 / np.maximum(samples.counts(summed), 1)[self._rows, None] if summed else 1.0
        self.freedom = len(self._design) - np.linalg.matrix_rank(self._design) if self._rows.any() else 0
        self._weights = np.ones((len(self._design), 1))
        for _ in range(3 if self.freedom else 0):
            sizes = np.linalg.norm(self(labels), axis=1, keepdims=True) / self._weights
            limit = _OUTLIER * np.quantile(sizes, 0.75) or np.inf
            self._weights = 1 / np.maximum(sizes / limit, 1)

    def __call__(self, values: Array) -> Array:
        own = np.nan_to_num(values[self._rows], nan=0, posinf=0, neginf=0) * self._scale
        return _without(self._weights * self._design, self._weights * own)


def _without(design: Array, values: Array) -> Array:
    """What least squares on the design's columns leaves of each column of values."""
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
