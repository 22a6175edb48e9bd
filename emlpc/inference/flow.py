"""Following a model whose outputs are its inputs' time derivatives, with an adaptive solver."""

from collections.abc import Callable, Mapping
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.scalers import IDENTITY, Scaler
from emlpc.model import Model

TRAINING_TOLERANCE, ROLLOUT_TOLERANCE = 1e-4, 1e-6  # of each coordinate, in the network's units
_MOST_STEPS = 64  # of the solver, on average, between two times of the data


def _flat(model: Model, ports: Mapping[str, Rep]) -> Scaler:
    scalers = [(model.network.scalers.get(name, IDENTITY), rep.size) for name, rep in ports.items()]
    shifts, scales = (
        [np.broadcast_to(getattr(s, part), n) for s, n in scalers] for part in ("shift", "scale")
    )
    return Scaler(np.concatenate(shifts), np.concatenate(scales))


def rates(model: Model) -> Array:
    """(offset, gain): the state in the network's units moves by `offset + gain * output` in one time step."""
    assert model.network.time_step
    state, derivative = _flat(model, model.inputs), _flat(model, model.outputs)
    return model.network.time_step * np.stack([derivative.shift, derivative.scale]) / state.scale


def follow(
    network: Callable[..., jax.Array],
    params: Any,
    rates: jax.Array,
    start: jax.Array,
    steps: int,
    tolerance: float,
) -> jax.Array:
    """The states at the times 1 to `steps`: (..., steps, size). They are infinite where the solver gives up.

    A batch is one system, whose worst coordinate sets the step. So sharding and padding change nothing.
    """
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, state, params: rates[0] + rates[1] * network(params, state)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=float(steps),
        dt0=1.0,
        y0=start,
        args=params,
        saveat=diffrax.SaveAt(ts=jnp.arange(1, steps + 1, dtype=start.dtype)),
        stepsize_controller=diffrax.PIDController(tolerance, tolerance, norm=lambda x: jnp.abs(x).max()),
        max_steps=_MOST_STEPS * (steps + 4),
        throw=False,
    )
    return jnp.moveaxis(solution.ys, 0, -2)
