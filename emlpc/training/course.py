"""A run's steps: the batches that each takes, and the optimiser's revisions between them.

Both depend only on the step's number, so a run can resume after any step.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.native.jobs import numbers_in
from emlpc.training.batches import Batches, Chunk
from emlpc.training.engines.stepper import Stepper
from emlpc.training.optimizers import SCORED_LOSS
from emlpc.training.update import Plan, State

_PERIODS = 16, 32, 64  # the steps between revisions. It is the first in which
_ACTIVATIONS = 2**27  # the model computes so many numbers, so that revisions take little of the time.


class Course:
    """Each step takes one batch. `steps` is the whole run's, which a time limit may lower.

    A validation costs about as much as `held_out_steps`, if they took no gradient.
    """

    def __init__(self, stepper: Stepper, data: Dataset, held_out: Dataset) -> None:
        self.stepper = stepper
        self.batches = Batches(stepper.objective, data, held_out, stepper.device_count, stepper.arranged)
        self.steps, self.held_out_steps = self.batches.steps, self.batches.held_out_batches
        self.loss_scale = 1.0  # a factor on the loss, for the optimiser alone
        rows = {name: data.counts(name).mean() for name in stepper.objective.interface.sets}
        work = min(stepper.objective.settings.batch, data.size) * numbers_in(stepper.objective.graph, 1, rows)
        stepper.expect(self.steps * work)
        self._period = next((period for period in _PERIODS if period * work >= _ACTIVATIONS), _PERIODS[-1])

    @cached_property
    def for_trials(self) -> Stepper:
        """A stepper whose updates learn from single batches, with no revisions."""
        if not self.stepper.update.optimizer.full_batch:
            return self.stepper
        objective = self.stepper.objective
        objective = replace(objective, settings=replace(objective.settings, optimizer="adam"))
        return type(self.stepper)(objective, self.stepper.changes)

    def taken(self, state: State, steps: range) -> Iterator[tuple[State, Array]]:
        """After each chunk, yield the state and the losses of the steps that the chunk completed.

        The host makes each chunk while the devices work on the last.
        """
        chunks = self._chunks(steps)
        following = next(chunks, None)
        while following is not None:
            chunk, start = following
            state, pending = self.stepper.train(state, chunk, start, self._plan())
            following = next(chunks, None)
            losses = np.asarray(pending)[: chunk.used]  # this waits for the devices
            if self._is_revised(start + chunk.used):
                state = self.stepper.revised(state)
            yield state, losses

    def replayed(self, state: State, steps: range, step: int) -> tuple[State, Chunk, int]:
        """Return the state before one of these steps, and that step's chunk and place in it."""
        chunk, start = next((one, start) for one, start in self._chunks(steps) if step < start + one.used)
        for after, _ in self.taken(state, range(steps.start, start)):
            state = after
        if step > start:
            state, _ = self.stepper.train(state, chunk.first(step - start), start, self._plan())
        return state, chunk, step - start

    def _plan(self) -> Plan:
        return Plan(self.steps, self.stepper.objective.settings.lr, self.loss_scale)

    def _is_revised(self, done: int) -> bool:
        """The first revisions come sooner, after 1, 2, 4, ... steps."""
        return bool(self.stepper.update.optimizer.revise) and (
            done % self._period == 0 or self._period % done == 0
        )

    def _chunks(self, steps: range) -> Iterator[tuple[Chunk, int]]:
        """Yield each chunk and its first step. None runs past a revision."""
        for start, stop in pairwise([steps.start, *filter(self._is_revised, steps[1:]), steps.stop]):
            for chunk in self.batches.training(range(start, stop)):
                yield chunk, start
                start += chunk.used


class FullBatchCourse(Course):
    """Each step is a pass over all the data, with the same dropout and noise each time.

    Its loss is that of the optimiser's scored weights, which a trial that overflows does not become.
    """

    def __init__(self, stepper: Stepper, data: Dataset, held_out: Dataset) -> None:
        super().__init__(stepper, data, held_out)
        self.steps, self.held_out_steps = stepper.objective.settings.epochs, held_out.size / data.size
        whole = Batches(stepper.objective, data, data, stepper.device_count, stepper.arranged)
        self._whole, self._parts = whole.validation, sum(chunk.used for chunk in whole.validation())

    def taken(self, state: State, steps: range) -> Iterator[tuple[State, Array]]:
        for _step in steps:
            start = 0
            for chunk in self._whole():
                state, _ = self.stepper.train(state, chunk, start, self._plan())
                start += chunk.used
                yield state, np.zeros(0)
            state = self.stepper.revised(state)
            yield state, np.array(state[SCORED_LOSS], float)[:1] / self.loss_scale

    def replayed(self, state: State, steps: range, step: int) -> tuple[State, Chunk, int]:
        """The batch is the first that spoils the sums. Only the first weights can do that for good."""
        for chunk in self._whole():
            for k in range(chunk.used):
                copy = self.stepper.place(self.stepper.fetch(state))
                copy, _ = self.stepper.train(copy, chunk.first(k + 1), 0, self._plan())
                if not all(np.isfinite(vector).all() for vector in copy.values()):
                    return state, chunk, k
        return state, chunk, 0

    def _plan(self) -> Plan:
        return super()._plan()._replace(parts=self._parts)
