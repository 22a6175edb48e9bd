"""The jet tagger's Adam step, on 32 jets of 20 to 128 particles, beside hand-written JAX.

python -m benchmarks.attention
"""

from functools import partial

import jax
import numpy as np

import emlpc
from benchmarks.peers import tagger
from benchmarks.peers.mlp import fastest
from benchmarks.steps import EXAMPLES, AdamStep, Network
from benchmarks.timing import duration, interleaved, print_table, ratio

JETS, FEWEST, MOST = 32, 20, 128


def random_jets() -> list[np.ndarray]:
    """Sprays of light particles, in units where a jet's energy is a few tens."""
    rng = np.random.default_rng(0)
    jets = []
    for count in [FEWEST, MOST, *rng.integers(FEWEST, MOST + 1, JETS - 2)]:
        directions = rng.normal(size=3) + 0.3 * rng.normal(size=(count, 3))
        momenta = rng.exponential(0.2, (count, 1)) * directions
        energies = np.sqrt(0.01 + (momenta**2).sum(1, keepdims=True))
        jets.append(np.hstack([energies, momenta]).astype(np.float32))
    return jets


def steps() -> dict[str, AdamStep]:
    """Each contender's step, once it is seen to compute the same function."""
    model, jets = emlpc.compile(EXAMPLES / "tagger.emlp"), random_jets()
    params, batch = model.init(jax.random.key(0)), model.batch([{"momentum": jet} for jet in jets])
    ours = Network(params, lambda params, x: model.apply(params, x)["label"], 0, 2)
    found = {"emlpc": AdamStep(ours, JETS, batch)}
    wanted = ours.apply(params, batch)

    x = tagger.batch(jets, rows=len(batch.arrays["momentum"]))
    for layout in "padded", "joined":
        peer = Network(tagger.weights(params), partial(tagger.apply, layout == "joined"), 0, 2)
        assert np.linalg.norm(jax.jit(peer.apply)(peer.params, x) - wanted) < 1e-3 * np.linalg.norm(wanted)
        found[f"by hand, {layout}"] = AdamStep(peer, JETS, x)
    return found


def main() -> None:
    times = interleaved(steps(), 4.0)
    rows = ([name, duration(time), ratio(time / fastest(times, "by hand"))] for name, time in times.items())
    print_table(["tagger", "Adam step", "over the faster hand-written one"], rows)


if __name__ == "__main__":
    main()
