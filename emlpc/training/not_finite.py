"""The cause of a loss that is not finite: finding the weights and the batch to trace."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.model import with_network
from emlpc.samples.joining import arrays_of
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import find_cause
from emlpc.training.batches import Chunk
from emlpc.training.course import Course
from emlpc.training.engines.stepper import Stepper
from emlpc.training.run import Run
from emlpc.training.update import LATEST


def cause_in_loss(stepper: Stepper, vector: Any, chunks: Iterable[Chunk]) -> Cause | None:
    """The cause, for data on which `stepper.evaluate` is not finite."""
    weights = stepper.model_weights(vector)
    for chunk in chunks:
        for k in range(chunk.used):  # the devices find the batch, much faster than the interpreter would
            if not np.isfinite(stepper.evaluate(vector, chunk.first(k + 1))):
                return _cause_in_batch(stepper, weights, chunk, k, training=False)
    return None


def cause_in_steps(course: Course, run: Run, steps: range, losses: Array) -> Cause | None:
    """The cause of a loss or a state that is not finite, after steps from `run` with these losses.

    The first loss that is not finite comes from its own batch, or from weights that the step before spoilt.
    """
    stepper, finite = course.stepper, np.isfinite(losses)
    failed = steps.start + (len(losses) - 1 if finite.all() else int(finite.argmin()))
    for step in (step for step in (failed, failed - 1) if step in steps):
        state, chunk, k = course.replayed(stepper.place(run.state), steps, step)
        if np.isfinite(state[LATEST]).all():
            return _cause_in_batch(stepper, stepper.model_weights(state[LATEST]), chunk, k, training=True)
    return None


def _cause_in_batch(stepper: Stepper, weights: Weights, chunk: Chunk, k: int, training: bool) -> Cause | None:
    objective, samples = stepper.objective, chunk.batch(k)
    outputs = list(objective.graph.outputs)
    inputs = arrays_of(
        objective.interface, samples.only(samples.columns.keys() & objective.signature.given.keys())
    )
    return find_cause(
        with_network(objective.model, graph=objective.graph),
        weights,
        inputs,
        stepper.dtype,
        outputs,
        training=training,
    )
