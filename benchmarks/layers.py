"""The specialised layers, beside hand-written JAX and e3nn-jax, and how they grow with their data.

python -m benchmarks.layers
"""

from collections.abc import Iterator
from math import prod

import jax
import numpy as np

import emlpc
from benchmarks.paper import cold
from benchmarks.peers import by_hand, e3nn_flax
from benchmarks.peers.mlp import fastest, mlps
from benchmarks.steps import EXAMPLES, AdamStep, Network, compiled, example, normal
from benchmarks.timing import duration, interleaved, print_table, ratio

# The batch, the example's n, and an n with about ten times the data.
SIZES = {"graph": (16, 64, 200), "gcnn": (32, 28, 90), "cloud": (16, 1000, 10000)}


def build_time(name: str, *flags: str) -> float:
    command = "-m", "emlpc", "build", str(EXAMPLES / f"{name}.emlp"), "-o", "{}/out", *flags
    return min(cold(*command).seconds for _ in range(2))


def count(network: Network) -> int:
    return sum(prod(weight.shape) for weight in jax.tree.leaves(network.params))


def against_peers() -> Iterator[list[object]]:
    for name, (batch, n, _) in SIZES.items():
        model = emlpc.compile(EXAMPLES / f"{name}.emlp")
        ours, peers = compiled(model), getattr(by_hand, name)(model)
        x = normal(2, ours.inputs)
        y = ours.apply(ours.params, x)
        for peer in peers.values():
            assert np.linalg.norm(jax.jit(peer.apply)(peer.params, x) - y) < 1e-4 * np.linalg.norm(y)
        times = interleaved({k: AdamStep(network, batch) for k, network in {"emlpc": ours, **peers}.items()})
        yield row(f"{name}, n = {n}", batch, times["emlpc"], "by hand", fastest(times, "by hand"))

    ours, peers = example("harmonics"), e3nn_flax.harmonics()
    unread = 32 * (128 + 24 + 1)  # the last block's gates of vectors, which only we compute
    assert all(count(peer) == count(ours) - unread for peer in peers.values())
    networks = {"emlpc": ours, **peers, **mlps(ours.inputs, ours.outputs)}
    times = interleaved({name: AdamStep(network, 500) for name, network in networks.items()})
    yield row("harmonics", 500, times["emlpc"], "e3nn-jax", fastest(times, "e3nn"))
    yield row("harmonics", 500, times["emlpc"], "MLP", fastest(times))


def row(name: str, batch: int, ours: float, peer: str, theirs: float) -> list[object]:
    return [name, batch, duration(ours), f"{peer}: {duration(theirs)}", ratio(ours / theirs)]


def growth() -> Iterator[list[object]]:
    for name, (batch, *sizes) in SIZES.items():
        networks = [example(name, n=n) for n in sizes]
        steps = [AdamStep(network, batch) for network in networks]
        times, memory = interleaved(dict(enumerate(steps))), [step.working_bytes() for step in steps]
        grown = (b / a for a, b in ([network.inputs for network in networks], times.values(), memory))
        builds = " → ".join(duration(build_time(name, f"-Dn={n}")) for n in sizes)
        yield [f"{name}, n = {sizes[0]} → {sizes[1]}", *map(ratio, grown), builds]


def main() -> None:
    print_table(["example", "batch", "Adam step", "peer", "ours / peer's"], against_peers())
    print_table(["example", "data", "step time", "step memory", "cold build"], growth())
    print(f"A cold build of harmonics takes {duration(build_time('harmonics'))}.\n")


if __name__ == "__main__":
    main()
