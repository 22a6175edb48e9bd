"""One measurement for `launches.py` or `gpu.py`, in a process of its own. It prints its figures as JSON.

    python -m benchmarks.gpu_jobs '{"task": "O(5)", "who": "emlpc", "measure": "gradient"}'

`measure` is `gradient`, `step` or `outputs` to compile that for an H100, or `time` to time an Adam step on
the default device. A peer's interpreter may lack emlpc, so each task imports what it needs.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import h100
from benchmarks.paper import BATCH, TASKS
from benchmarks.timing import interleaved

_EXAMPLES = Path(__file__).parent.parent / "examples"
_RATE = 1e-5  # small, so that no contender drifts to infinities or denormals
_NEIGHBOURS = 28  # of a silicon atom, within 5 Å


class Objective(NamedTuple):
    loss: Callable[[Any, Any], Any]
    params: Any
    data: Any


def _squares(apply: Callable[[Any, Any], Any], params: Any, x: Any, outputs: Any) -> Objective:
    """The mean squared error of an array."""
    from benchmarks.steps import normal

    def loss(params: Any, data: Any) -> Any:
        return jnp.mean((apply(params, data[0]) - data[1]) ** 2)

    return Objective(loss, params, (x, normal(*outputs)))


def _paper(task: str, who: str, width: int = 384) -> Objective:
    from benchmarks.peers.mlp import mlps
    from benchmarks.steps import example, normal

    if who == "emlp":
        from benchmarks.peers import emlp_flax

        network = emlp_flax.initialised(*emlp_flax.construct(task, width))
    else:
        network = example(TASKS[task][0], width=width, **TASKS[task][1])
        network = network if who == "emlpc" else mlps(network.inputs, network.outputs, width)[who]
    x = normal(BATCH, network.inputs, scale=0.5)
    return _squares(network.apply, network.params, x, (BATCH, network.outputs))


def _mace(who: str, width: int = 128, frames: int = 32) -> Objective:
    """`who` is `emlpc`, a method of cuEquivariance, or a setting of mlip."""
    from benchmarks.structures import molecules

    if who == "emlpc":
        from benchmarks.own_mace import objective
    elif who in ("uniform_1d", "naive"):
        from benchmarks.peers.cue_mace import objective
    else:
        from benchmarks.peers.mlip_mace import objective
    return Objective(*objective((molecules(None) * frames)[:frames], who, width))


def _tagger(who: str, depth: int = 3) -> Objective:
    """`who` is `emlpc`, or the hand-written one's layout."""
    import emlpc
    from benchmarks.attention import JETS, random_jets
    from benchmarks.peers import tagger

    model, jets = emlpc.compile(_EXAMPLES / "tagger.emlp", depth=depth), random_jets()
    params, batch = model.init(jax.random.key(0)), model.batch([{"momentum": jet} for jet in jets])
    if who == "emlpc":
        return _squares(lambda params, x: model.apply(params, x)["label"], params, batch, (JETS, 2))
    x = tagger.batch(jets, rows=len(batch.arrays["momentum"]))
    return _squares(partial(tagger.apply, who == "joined"), tagger.weights(params), x, (JETS, 2))


def _attention(who: str) -> Objective:
    """One of the tagger's attention layers alone: as emlpc writes it, or by JAX's function."""

    def ours(q: Any, k: Any, v: Any, shares: Any) -> Any:
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, precision="highest")
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(3, keepdims=True))
        with_ones = jnp.concatenate([v, jnp.ones_like(v[..., :1])], 3) * shares[..., None, None]
        sums = jnp.einsum("bhqk,bkhd->bqhd", weights, with_ones, precision="highest")
        return sums[..., :-1] / sums[..., -1:]

    def library(q: Any, k: Any, v: Any, shares: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return jax.nn.dot_product_attention(q, k, v, jnp.log(shares)[:, None, None], scale=1.0)

    def loss(arrays: Any, table: Any) -> Any:
        members, shares = table
        y = (ours if who == "emlpc" else library)(*(x[members] for x in arrays), shares)
        return jnp.sum(jnp.zeros_like(arrays[0]).at[members].add(y * shares[..., None, None]) ** 2)

    table = np.zeros((32, 128), np.int32), np.ones((32, 128), np.float32)
    return Objective(loss, [np.zeros((3072, 4, 16), np.float32)] * 3, table)


def _crystal(who: str, atoms: int) -> Objective:
    """The energy and forces of MACE at 128 copies. Only the batch's sizes are those of silicon."""
    import emlpc
    from emlpc.backends.interface import interface_of
    from emlpc.samples.joining import Batch, arrays_of, padded_size, samples_of

    model = emlpc.compile(_EXAMPLES / "mace.emlp", elements=["Si"], width=128).only("energy", "forces")
    sizes = {"batch": 1, "Atom": padded_size(atoms), "Bond": padded_size(_NEIGHBOURS * atoms)}
    interface = interface_of(model.network.graph)
    atom = samples_of(interface, [{"species": ["Si"], "position": np.zeros((1, 3))}])
    batch = Batch(arrays_of(interface, atom, sizes))
    return Objective(model.apply, model.init(jax.random.key(0)), batch)


def _example(who: str, name: str) -> Objective:
    """The sum of the squares of all its outputs, for 16 samples, with dropout."""
    import emlpc
    from emlpc.symmetries import as_given, random_sample

    model, rng = emlpc.compile(_EXAMPLES / f"{name}.emlp"), np.random.default_rng(0)
    try:
        x = model.batch([as_given(model.network.graph, random_sample(model, rng, 8)) for _ in range(16)])
    except ValueError:  # it has no sets of varying size
        x = np.zeros((16, model.input_rep.size))

    def loss(params: Any, x: Any) -> Any:
        return sum(jnp.sum(y**2) for y in jax.tree.leaves(model.apply(params, x, key=jax.random.key(0))))

    return Objective(loss, model.init(jax.random.key(0)), x)


_OTHERS = {
    "mace": _mace,
    "tagger": _tagger,
    "attention": _attention,
    "crystal": _crystal,
    "example": _example,
}


def measured(task: str, measure: str, **options: Any) -> dict[str, float]:
    loss, params, data = (partial(_paper, task) if task in TASKS else _OTHERS[task])(**options)
    if measure == "time":
        from benchmarks.adam import adam_step

        return {"seconds": interleaved({task: adam_step(loss, params, data, _RATE)})[task]}
    if measure != "step":
        return h100.cost(jax.grad(loss) if measure == "gradient" else loss, params, data)._asdict()

    import optax

    optimiser = optax.adam(_RATE)

    def step(params: Any, moments: Any, data: Any) -> Any:
        updates, moments = optimiser.update(jax.grad(loss)(params, data), moments)
        return optax.apply_updates(params, updates), moments

    return h100.cost(step, params, jax.eval_shape(optimiser.init, params), data)._asdict()


if __name__ == "__main__":
    print(json.dumps(measured(**json.loads(sys.argv[1]))))
