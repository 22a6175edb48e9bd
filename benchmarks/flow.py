"""The effective sample size of `examples/flow.emlp`, trained on four particles in a double well.

python -m benchmarks.flow [--checkpoint FILE] [--epochs 15] [--draws 8192]

Without a checkpoint, it writes the data and runs `emlpc train`. Samples and their densities come from
Runge-Kutta steps inside `jax.jit`. Their weights are exp(-energy) over that density, and the effective size
is (Σw)²/Σw², as a share of the samples.
"""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from subprocess import run
from tempfile import TemporaryDirectory

import jax
import jax.numpy as jnp
import numpy as np

import emlpc
from benchmarks.timing import duration, print_table
from examples.flow_data import centred_normal, energy, samples

FLOW = Path(__file__).parents[1] / "examples" / "flow.emlp"
BATCH, STEPS = 512, 12


def sampler(model, params, like):
    """Return a function from starting positions to final ones, and to the change of their log density."""
    batch = model.batch([{"position": x, "time": 0.0} for x in like])

    def slopes(state, time):
        y = model.apply(params, batch.replace(position=state[0], time=time))
        return y["drift"].reshape(like.shape), -y["expansion"][:, 0]

    def step(state, time):
        def stage(carried, rule):
            (total, slope), (ahead, weight) = carried, rule
            slope = slopes(moved(state, slope, ahead / STEPS), time + ahead / STEPS)
            return (moved(total, slope, weight / STEPS), slope), None

        rules = jnp.array([0, 0.5, 0.5, 1]), jnp.array([1, 2, 2, 1]) / 6
        return jax.lax.scan(stage, (state, state), rules)[0][0], None

    def moved(state, slope, step):
        return jax.tree.map(lambda x, dx: x + step * dx, state, slope)

    return jax.jit(lambda x: jax.lax.scan(step, (x, jnp.zeros(len(x))), jnp.arange(STEPS) / STEPS)[0])


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint")
    parser.add_argument("--epochs", default="15")
    parser.add_argument("--draws", type=int, default=8192)
    parser.add_argument("--seed", type=int, default=1, help="of the draws")
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        data, checkpoint = f"{folder}/train.npz", args.checkpoint or f"{folder}/flow.safetensors"
        if not args.checkpoint:
            np.savez(data, position=samples(np.random.default_rng(0), 100_000))
            train = [sys.executable, "-m", "emlpc", "train", FLOW, data, "-o", checkpoint]
            run([*train, "--epochs", args.epochs, "--batch", "256"], check=True, stdout=sys.stderr)
        model, params = emlpc.load(checkpoint)

    starts = centred_normal(np.random.default_rng(args.seed), args.draws).reshape(-1, BATCH, 4, 2)
    draw = sampler(model, params, starts[0])
    ends, changes = map(np.concatenate, zip(*map(draw, np.float32(starts)), strict=True))
    log_density = changes - np.sum(starts**2, (2, 3)).ravel() / 2
    weights = np.exp(-energy(np.float64(ends)) - log_density)
    size = weights.sum() ** 2 / np.sum(weights**2) / len(weights)
    training = duration(sum(os.times()[2:4])) if not args.checkpoint else ""
    header = ["samples", "effective sample size", "CPU time of training"]
    print_table(header, [[f"{len(weights):,}", f"{size:.1%}", training]])


if __name__ == "__main__":
    main()
