"""The training loop: rounds of steps, each followed by validation, and now and then by a checkpoint."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from time import monotonic

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Report, Run, Weights, best_report
from emlpc.checkpoint.file import write_checkpoint
from emlpc.diagnostics import Code, Fault
from emlpc.model import Model, to_checkpoint
from emlpc.training.batches import Batches
from emlpc.training.data import count_rows
from emlpc.training.devices import is_first_host
from emlpc.training.features import to_model
from emlpc.training.fields import Arrays
from emlpc.training.steps import State, Stepper

_FEWEST_ROUNDS, _MOST_ROUNDS = 10, 100
_ROWS_PER_VALIDATED = 10  # so that validation takes a few percent of the time
_SAVE_EVERY = 2.0  # seconds at least, and 50 times as long as saving takes
_BLOWN_UP = 1e4  # times the first loss, for most of a round


class Diverged(Fault):
    """`model` and `params` are the best before the loss diverged."""

    model: Model
    params: Weights


@dataclass
class Loop:
    """`run` and `best` change only between rounds, so they can be saved at any moment."""

    stepper: Stepper
    batches: Batches
    held_out: Arrays | None
    digest: str
    path: str | os.PathLike[str] | None
    on_report: Callable[[Report], object]
    on_step: Callable[[int, int], object]

    def start(self, weights: Weights) -> tuple[Run, Weights]:
        zeros = {name: np.zeros_like(value) for name, value in weights.items()}
        state = self.stepper.place(weights, zeros, zeros)
        first = self._loss(state, {name: x[: self.batches.batch] for name, x in self.batches.data.items()})
        if first == sys.float_info.max:
            hint = "keep the arguments of `log`, `sqrt` and powers positive, and the data of moderate size"
            raise Fault(Code.TRAINING, "the loss is not finite at the initial weights", hint)
        run = self._snapshot(state, (), 0, first)
        self.on_report(run.history[0])
        return run, self._weights(run)

    def finish(self, run: Run, best: Weights) -> Weights:
        """Go on from `run`, and return the weights that had the least validation loss."""
        state = self.stepper.place(run.latest, run.first_moments, run.second_moments)
        kept, due, length = (run, best), 0.0, self._round_length()
        try:
            while (step := run.history[-1].step) < self.batches.steps:
                stop = min((step // length + 1) * length, self.batches.steps)
                state, losses = self._round(state, range(step, stop))
                limit = _BLOWN_UP * max(run.history[0].training, 1.0)
                finite = np.isfinite(losses).all() and all(np.isfinite(part).all() for part in state)
                if not finite or np.median(losses) > limit:
                    raise self._diverged(step + len(losses), *kept)
                run = self._snapshot(state, run.history, stop, float(losses.mean()))
                kept = run, self._weights(run) if best_report(run.history) is run.history[-1] else kept[1]
                if (began := monotonic()) >= due or stop == self.batches.steps:
                    self._save(*kept)
                    due = monotonic() + max(_SAVE_EVERY, 50 * (monotonic() - began))
                self.on_report(run.history[-1])
        except KeyboardInterrupt:
            if due:
                self._save(*kept)
            raise
        return kept[1]

    def _weights(self, run: Run) -> Weights:
        return to_model(self.stepper.changes, run.latest)

    def _round_length(self) -> int:
        steps = self.batches.steps
        validated = count_rows(self.held_out) if self.held_out else 0
        affordable = min(_ROWS_PER_VALIDATED * validated / self.batches.batch, steps / _FEWEST_ROUNDS)
        return ceil(max(affordable, steps / _MOST_ROUNDS))

    def _round(self, state: State, steps: range) -> tuple[State, Array]:
        """The host makes each chunk while the devices work on the last. It stops early at a NaN."""
        total, losses, pending = self.batches.steps, [], None
        for start in steps[:: self.batches.length]:
            some = range(start, min(start + self.batches.length, steps.stop))
            chunk = self.batches.training(some)
            if pending is not None:
                losses.append(np.asarray(pending))
                self.on_step(start, total)
                if not np.isfinite(losses[-1]).all():
                    return state, np.concatenate(losses)
            state, pending = self.stepper.train(state, chunk, some, total)
        losses.append(np.asarray(pending))
        self.on_step(steps.stop, total)
        return state, np.concatenate(losses, dtype=np.float64)[: len(steps)]

    def _loss(self, state: State, data: Arrays) -> float:
        loss = sum(float(self.stepper.evaluate(state, *chunk)) for chunk in self.batches.whole(data))
        return loss if np.isfinite(loss) else sys.float_info.max

    def _snapshot(self, state: State, history: tuple[Report, ...], step: int, loss: float) -> Run:
        validation = self._loss(state, self.held_out) if self.held_out else None
        history = *history, Report(step, self.batches.steps, loss, validation)
        return Run(self.stepper.objective.settings, self.digest, history, *map(self.stepper.fetch, state))

    def _save(self, run: Run, best: Weights) -> None:
        if self.path is not None and is_first_host():
            write_checkpoint(self.path, to_checkpoint(self.stepper.objective.model, best, run))

    def _diverged(self, step: int, run: Run, best: Weights) -> Diverged:
        message = f"the loss diverged by step {step:,} of {self.batches.steps:,}"
        if self.path is not None and len(run.history) == 1 and Path(self.path).exists():
            message += f"; `{self.path}` is left as it was"
        elif self.path is not None:
            self._save(run, best)
            message += (
                f"; the best weights, from step {best_report(run.history).step:,}, are in `{self.path}`"
            )
        error = Diverged(
            Code.TRAINING, message, f"try a learning rate below {run.settings.lr:g}, with `--lr`"
        )
        error.model, error.params = self.stepper.objective.model, best
        return error
