"""The cause of a loss or a prediction that is not finite."""

import logging
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Run, Weights
from emlpc.diagnostics import Code
from emlpc.model import Model
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import explained, find_cause
from emlpc.training.batches import Batches, Chunk
from emlpc.training.features import to_model
from emlpc.training.fields import Arrays
from emlpc.training.steps import State, Stepper

_ROLLOUT_HINT = "the solver gave up, as it does where the state blows up; try fewer `--steps`"


def cause_in_loss(stepper: Stepper, state: State, chunks: Iterable[Chunk]) -> Cause | None:
    """For data on which `stepper.evaluate` is not finite."""
    weights = _weights(stepper, state)
    for chunk in chunks:
        for k in range(chunk.used):  # the devices find the batch, much faster than the interpreter would
            if not np.isfinite(stepper.evaluate(state, chunk._replace(used=k + 1))):
                return _cause_in_batch(stepper, weights, chunk, k, training=False)
    return None


def cause_in_steps(stepper: Stepper, batches: Batches, run: Run, steps: range, losses: Array) -> Cause | None:
    """For steps from `run` on that gave these losses, and after which the loss or the state is not finite.

    The first loss that is not finite comes from its own batch, or from weights that the step before spoilt.
    """
    finite = np.isfinite(losses)
    failed = steps.start + (len(losses) - 1 if finite.all() else int(finite.argmin()))
    for step in (step for step in (failed, failed - 1) if step in steps):
        state, chunk, k = _replayed(stepper, batches, run, steps, step)
        if np.isfinite(state.weights).all():
            return _cause_in_batch(stepper, _weights(stepper, state), chunk, k, training=True)
    return None


def _replayed(
    stepper: Stepper, batches: Batches, run: Run, steps: range, step: int
) -> tuple[State, Chunk, int]:
    """The state before a step, and that step's chunk and place in it. A run is the same every time."""
    state = stepper.place(run.latest, run.first_moments, run.second_moments)
    done = steps.start
    for chunk in batches.training(steps):
        used = min(chunk.used, step - done)
        state, _ = stepper.train(state, chunk._replace(used=used), done, batches.steps)
        if used < chunk.used:
            return state, chunk, used
        done += used
    raise AssertionError(f"{step} is not in {steps}")


def _weights(stepper: Stepper, state: State) -> Weights:
    with np.errstate(all="ignore"):
        return to_model(stepper.changes, stepper.fetch(state.weights))


def _cause_in_batch(stepper: Stepper, weights: Weights, chunk: Chunk, k: int, training: bool) -> Cause | None:
    """Under `--ode`, each time of a trajectory counts as a row."""
    model, settings = stepper.objective.model, stepper.objective.settings
    inputs = {name: chunk.stacked[name][k].reshape(-1, rep.size) for name, rep in model.inputs.items()}
    scored = [name for name in model.outputs if name in chunk.stacked and settings.weight.get(name, 1)]
    outputs = model.outputs if settings.ode else scored
    return find_cause(model, weights, inputs, settings.dtype, outputs, training=training)


def warn_of_rows(
    model: Model, weights: Weights, found: Arrays, dtype: str, inputs_of: Callable[[int], Mapping[str, Array]]
) -> None:
    """Warn of each result that has rows that are not finite, and trace the first of them.

    `inputs_of` gives what the network reads for a row: for a rollout, its last finite state.
    """
    for name, values in found.items():
        rows = np.flatnonzero(~np.isfinite(values).all(tuple(range(1, values.ndim))))
        if not len(rows):
            continue
        is_rollout = name in model.inputs
        cause = find_cause(model, weights, inputs_of(rows[0]), dtype, model.outputs if is_rollout else [name])
        count = f"{len(rows):,} of {len(values):,} rows"
        message = f"`{name}` is not finite for {count}, first for row {rows[0]} (counting from 0)"
        warning = explained(model, cause, Code.NOT_FINITE_ROWS, message, _ROLLOUT_HINT * is_rollout)
        logging.getLogger("emlpc").warning("%s", warning)
