"""The training loop: rounds of steps, each followed by validation, and now and then by a checkpoint."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from math import ceil, isclose
from pathlib import Path
from time import monotonic

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.checkpoint.file import write_checkpoint
from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault
from emlpc.model import Model
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import explained
from emlpc.training.batches import Chunk
from emlpc.training.clock import Clock
from emlpc.training.course import Course
from emlpc.training.features import from_model, to_model
from emlpc.training.hosts import is_first_host, on_any_host
from emlpc.training.label_check import check_labels
from emlpc.training.not_finite import cause_in_loss, cause_in_steps
from emlpc.training.run import Report, Run, best_report, reports_without_gain
from emlpc.training.scalers import Calibration
from emlpc.training.settings import NEW_RUN
from emlpc.training.update import LATEST, State

_FEWEST_ROUNDS, _MOST_ROUNDS = 10, 100
_ROWS_PER_VALIDATED = 10  # so that validation takes a few percent of the time
_SAVE_EVERY = 2.0  # seconds at least, and 50 times as long as saving takes
_FIRST_STEPS = 2  # a failure this early owes nothing to the learning rate, unless the weights are huge
_FIRST_PLAN = 2000  # steps, until the clock has timed some
_LEAST_LOSS = 1e-36  # float32 holds its inverse
_BLOWN_UP = 1e4  # times the first loss, for most of a round


class _Reply(Enum):
    STOP = "STOP"


STOP = _Reply.STOP  # what a callback returns to end the run


class Diverged(CompileError):
    """`model` and `params` are the best before the loss diverged."""

    model: Model
    params: Weights


class Stopped(Exception):
    """The run was asked to stop. Its checkpoint holds the state after `step` steps."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step


@dataclass
class Listener:
    """What a caller hears of a run, and how it asks for a stop. `on_step` gets (steps done, steps).

    `on_report` may return `STOP`, which ends the run with its best weights. `wants_stop` breaks it off.
    """

    on_report: Callable[[Report], object] = lambda _: None
    on_step: Callable[[int, int], object] = lambda *_: None
    wants_stop: Callable[[], bool] = lambda: False


@dataclass
class Loop:
    """`run` and `best` change only between rounds, so they can be saved at any moment."""

    course: Course
    calibration: Calibration
    digest: str
    path: str | os.PathLike[str] | None
    listener: Listener

    def __post_init__(self) -> None:
        self.stepper, self.batches = self.course.stepper, self.course.batches
        self._is_cut_short = False  # by the listener's `STOP`

    def first_loss(self, weights: Weights) -> float:
        return self._loss(self.stepper.place(self.stepper.update.start(weights)), self.batches.first())

    def start(self, weights: Weights) -> tuple[Run, Weights]:
        """A run of no steps yet, and its weights in the model's coordinates."""
        state = self.stepper.place(self.stepper.update.start(weights))
        first = self._loss(state, self.batches.first())
        if first == sys.float_info.max:
            message = "the loss is not finite at the initial weights"
            raise CompileError([self._not_finite(Code.TRAINING, message, state, self.batches.first())])
        run = self._snapshot(state, (), 0, first)
        if run.settings.minutes:
            run = replace(run, history=(replace(run.history[0], steps=min(self.course.steps, _FIRST_PLAN)),))
        return run, self._weights(run)

    def check_resumable(self, run: Run, best: Weights) -> None:
        """A saved run is in the optimiser's coordinates, which were just worked out again from the data.

        They are the same as then if its latest weights still give the loss that they gave.
        """
        shapes = {slot: {name: x.shape for name, x in own.items()} for slot, own in run.state.items()}
        if shapes != {slot: layout.shapes for slot, layout in self.stepper.update.layouts.items()}:
            message = f"`{self.path}` cannot be resumed: its state is not that of `{run.settings.optimizer}`"
            raise Fault(Code.TRAINING, message, NEW_RUN)
        if not self.stepper.changes:  # the coordinates are the model's own
            return
        latest = self.stepper.place(run.state)
        expected = run.history[-1].validation
        if expected is None:  # the best weights are then the latest, in the model's own coordinates
            same = self.stepper.place({self.stepper.update.scored: from_model(self.stepper.changes, best)})
            expected, found = (self._loss(state, self.batches.first()) for state in (same, latest))
        else:
            found = self._loss(latest, self.batches.validation())
        if not isclose(found, expected, rel_tol=0.05, abs_tol=1e-4):
            message = (
                f"`{self.path}` cannot be resumed: its loss was {expected:.3g}, and would be {found:.3g}"
            )
            raise Fault(Code.TRAINING, message, NEW_RUN)

    def finish(self, run: Run, best: Weights) -> Weights:
        """Go on from `run`, and return the weights that had the least validation loss."""
        state = self.stepper.place(run.state)
        clock = self._clock(run)
        if self.stepper.objective.data_read and (size := abs(run.history[0].training)):
            self.course.loss_scale = 1 / max(size, _LEAST_LOSS)  # such losses have the data's units
        kept = run, best  # one variable, so that an interrupt never finds half of it updated
        next_save = 0.0
        try:
            if len(run.history) == 1:
                self._report(*kept)
            while (step := run.history[-1].step) < self.course.steps and not self._has_ended(run):
                stop = min(self._round_end(step, clock), self.course.steps)
                state, losses = self._round(state, range(step, stop))
                if _has_diverged(state, losses, run.history[0].training):
                    cause = None
                    if not _is_finite(state, losses):
                        cause = cause_in_steps(self.course, run, range(step, stop), losses)
                    taken = min(len(losses), 1 + np.isfinite(losses).cumprod().sum())
                    raise self._diverged(step + int(taken), cause, *kept)
                self._check_labels(range(step, stop), run.state[LATEST], clock)
                run = self._snapshot(state, run.history, stop, float(losses.mean()))
                if clock:
                    self.course.steps = clock.planned_steps(range(step, stop), self.course.steps)
                    report = replace(run.history[-1], steps=self.course.steps)
                    run = replace(run, history=(*run.history[:-1], report), seconds=clock.used())
                if best_report(run.history) is run.history[-1]:
                    best = self._weights(run)
                kept = run, best
                began = monotonic()
                if began >= next_save or stop == self.course.steps or self._has_ended(run):
                    self._save(*kept)
                    next_save = monotonic() + max(_SAVE_EVERY, 50 * (monotonic() - began))
                self._report(*kept)
        except KeyboardInterrupt as interrupt:
            vars(interrupt).update(zip(("model", "params"), self.calibration.published(kept[1]), strict=True))
            if len(kept[0].history) > 1:
                self._save(*kept)
            raise
        except _StopRequested:
            self._save(*kept)
            raise Stopped(run.history[-1].step) from None
        return best

    def _report(self, run: Run, best: Weights) -> None:
        self._is_cut_short = on_any_host(self.listener.on_report(run.history[-1]) is STOP)
        if self._is_cut_short:
            self._save(run, best)

    def _has_ended(self, run: Run) -> bool:
        patience = self.stepper.objective.settings.patience
        return self._is_cut_short or bool(patience and reports_without_gain(run.history) >= patience)

    def _weights(self, run: Run) -> Weights:
        return to_model(self.stepper.changes, run.state[self.stepper.update.scored])

    def _clock(self, run: Run) -> Clock | None:
        """The clock of a run with a time limit. The run's steps are then those that were last planned."""
        settings = self.stepper.objective.settings
        if settings.minutes is None:
            return None
        clock, last = Clock(settings.minutes, run.seconds, self.course.steps), run.history[-1]
        is_extended = settings.minutes > (run.settings.minutes or 0) or settings.epochs > run.settings.epochs
        planned = max(last.steps, last.step + 1) if is_extended else last.steps
        self.course.steps = min(planned, clock.most)
        return clock

    def _round_end(self, step: int, clock: Clock | None) -> int:
        length = self._round_length()
        return step + clock.round_length(length) if clock else (step // length + 1) * length

    def _round_length(self) -> int:
        steps = self.course.steps
        affordable = min(_ROWS_PER_VALIDATED * self.course.held_out_steps, steps / _FEWEST_ROUNDS)
        return ceil(max(affordable, steps / _MOST_ROUNDS))

    def _round(self, state: State, steps: range) -> tuple[State, Array]:
        """Return the state after these steps, and their losses. It stops early at one that is not finite."""
        done, losses = steps.start, []
        self._stop_if_asked()
        for state, found in self.course.taken(state, steps):  # noqa: B020, B007
            losses.append(found)
            done += len(found)
            self.listener.on_step(done, self.course.steps)
            if not np.isfinite(found).all():
                break
            if done < steps.stop:
                self._stop_if_asked()
        return state, np.concatenate(losses, dtype=np.float64)

    def _check_labels(self, steps: range, before: Weights, clock: Clock | None) -> None:
        began = monotonic()
        check_labels(self.course, self.calibration, steps, before, self._stop_if_asked)
        if clock:
            clock.skip(monotonic() - began)

    def _stop_if_asked(self) -> None:
        if on_any_host(self.listener.wants_stop()):
            raise _StopRequested

    def _loss(self, state: State, chunks: Iterable[Chunk]) -> float:
        loss = sum(float(self.stepper.evaluate(state[self.stepper.update.scored], chunk)) for chunk in chunks)
        return loss if np.isfinite(loss) else sys.float_info.max

    def _snapshot(self, state: State, history: tuple[Report, ...], step: int, loss: float) -> Run:
        validation = self._loss(state, self.batches.validation()) if self.course.held_out_steps else None
        if validation == sys.float_info.max and all(past.validation != validation for past in history):
            message = f"the validation loss is not finite at step {step:,}"
            warning = self._not_finite(Code.NOT_FINITE_ROWS, message, state, self.batches.validation())
            logging.getLogger("emlpc").warning("%s", warning)
        history = *history, Report(step, self.course.steps, loss, validation)
        return Run(self.stepper.objective.settings, self.digest, history, self.stepper.fetch(state))

    def _save(self, run: Run, best: Weights) -> None:
        if self.path is not None and is_first_host():
            write_checkpoint(self.path, self.calibration.checkpoint(best, run.saved()))

    def _not_finite(self, code: Code, message: str, state: State, chunks: Iterable[Chunk]) -> Diagnostic:
        hint = "look for an outlier or a wrong unit in the targets, or try a lower `--init`"
        cause = cause_in_loss(self.stepper, state[self.stepper.update.scored], chunks)
        return explained(self.stepper.objective.model, cause, code, message, hint)

    def _diverged(self, step: int, cause: Cause | None, run: Run, best: Weights) -> Diverged:
        model = self.stepper.objective.model
        summary = f"the loss diverged by step {step:,} of {self.course.steps:,}"
        lower_rate = f"try a learning rate below {run.settings.lr:g}, with `--lr`"
        found = explained(model, cause, Code.TRAINING, summary, lower_rate)
        message, hint = found.message, found.hint
        if step > _FIRST_STEPS and "--lr" not in hint:
            hint += f"; or {lower_rate}"
        if self.path is not None and len(run.history) == 1 and Path(self.path).exists():
            message += f"; `{self.path}` is left as it was"
        elif self.path is not None:
            self._save(run, best)
            message += (
                f"; the best weights, from step {best_report(run.history).step:,}, are in `{self.path}`"
            )
        error = Diverged([replace(found, message=message, hint=hint)])
        error.model, error.params = self.calibration.published(best)
        return error


class _StopRequested(Exception):
    pass


def _has_diverged(state: State, losses: Array, first_loss: float) -> bool:
    return not _is_finite(state, losses) or bool(np.median(losses) > _BLOWN_UP * max(abs(first_loss), 1.0))


def _is_finite(state: State, losses: Array) -> bool:
    return all(np.isfinite(vector).all() for vector in (losses, *state.values()))
