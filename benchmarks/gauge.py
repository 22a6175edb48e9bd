"""A training step of `examples/wilson.emlp` under SU(3), beside the same network by hand in JAX.

python -m benchmarks.gauge [--n 16] [--batch 16] [--width 4] [--depth 2]

The steps are Adam's, in float32. emlpc's are those of `emlpc.fit`, with its shuffling and batching, and the
peers repeat one batch. Times are CPU times. To compare on one core, put `taskset -c 0` first.
"""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from time import process_time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.stats import unitary_group

import emlpc
from benchmarks.fit_turns import fit_turns, plain_turns, step_times
from benchmarks.peers.gauge_network import MatricesLast, SitesLast, network
from benchmarks.timing import duration, print_table, ratio
from emlpc.algebra.reps.summand import SCALAR
from emlpc.elaborate import elaborate_origin
from emlpc.layers.reference import dense_maps
from emlpc.verify import perturbed

WILSON = Path(__file__).parents[1] / "examples" / "wilson.emlp"


def by_hand(model, weights, depth):
    """The peer's weights for the same function. A map of matrices is aW + bW† + (c tr W + d tr W†)·1."""
    [loop] = elaborate_origin(model.network.origin).hidden["plaquette"].rep.kinds

    def maps(layer, source):
        """(copies in, real coordinate in, copies out, row, column)"""
        own = (
            x
            for name, x in weights.items()
            if name.startswith(layer) and ("bias" in name) == source.is_scalar
        )
        found = np.einsum("iko,kba->iaob", next(own), dense_maps(source, loop), order="C").view(complex)
        return found.reshape(*found.shape[:3], 3, 3)

    def folded(plain, adjoint):
        return plain + np.roll(adjoint, len(adjoint) // 2, 0)

    layers = []
    for names in ([f"wilson/mix{k}/linear{side}/" for side in (0, 1)] for k in range(depth)):
        kernel, bias = (np.concatenate([maps(name, x) for name in names], 2) for x in (loop, SCALAR))
        real, imaginary = kernel[:, 0, :, 1, 1], kernel[:, 1, :, 1, 1]
        traced = folded(real - 1j * imaginary, real + 1j * imaginary) / 2
        whole = folded(kernel[:, 2, :, 0, 1], kernel[:, 2, :, 1, 0])
        layers.append((whole, np.concatenate([traced, bias[:, 0, :, 0, 0]])))
    last = weights["wilson/linear0/Scalar->Scalar"][:, 0]
    return {
        "layers": layers,
        "last": last[::2] - 1j * last[1::2],
        "bias": weights["wilson/linear0/bias/Scalar"].item(),
    }


def adam_step(apply, params, links, labels):
    adam = optax.adam(1e-5)

    @partial(jax.jit, donate_argnums=0)
    def step(state, links, labels):
        gradient = jax.grad(lambda w: jnp.mean((apply(w, links).reshape(labels.shape) - labels) ** 2))(
            state[0]
        )
        update, moments = adam.update(jax.tree.map(jnp.conj, gradient), state[1])
        return optax.apply_updates(state[0], update), moments

    params = jax.tree.map(jnp.array, params)
    state, links, labels = [(params, adam.init(params))], jnp.asarray(links), jnp.asarray(labels)
    return lambda: state.append(jax.block_until_ready(step(state.pop(), links, labels)))


def main():
    parser = ArgumentParser(description=__doc__)
    for name, default in {"n": 16, "batch": 16, "width": 4, "depth": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    model = emlpc.compile(WILSON, G="SU(3)", n=args.n, width=args.width, depth=args.depth)
    shape = 2 * args.batch, args.n, args.n
    links = unitary_group.rvs(3, 2 * np.prod(shape), rng).reshape(*shape, 2, 3, 3)
    links = (links / np.linalg.det(links)[..., None, None] ** (1 / 3)).astype(np.complex64)
    data = {"links": links, "wilson": rng.normal(size=shape).astype(np.float32)}
    batch, weights = [x[: args.batch] for x in data.values()], perturbed(model, rng, float)

    theirs, ours = by_hand(model, weights, args.depth), jax.tree.map(np.float32, weights)
    peers = {"sites last": SitesLast(), "matrices last": MatricesLast()}
    wanted = model.bind(ours)({"links": batch[0]})["wilson"].reshape(batch[1].shape)
    for form in peers.values():
        found = jax.jit(partial(network, form))(theirs, batch[0])
        assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted), "the two networks differ"

    steps = {
        f"by hand, {name}": plain_turns(adam_step(partial(network, form), theirs, *batch))
        for name, form in peers.items()
    }
    for engine in "native", "jax":
        steps[f"`emlpc.fit`, {engine}"] = fit_turns(model, data, engine, batch=args.batch)
    times = dict(zip(steps, step_times(list(steps.values()), process_time), strict=True))
    best = min(seconds for name, seconds in times.items() if name.startswith("by hand"))
    rows = ([name, duration(seconds), ratio(best / seconds)] for name, seconds in times.items())
    print_table([f"SU(3), {args.batch} fields of {args.n}×{args.n}", "step", "speed"], rows)


if __name__ == "__main__":
    main()
