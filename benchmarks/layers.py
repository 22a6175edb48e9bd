"""The specialised layers, beside hand-written JAX and e3nn-jax, and how they grow with their data.

python -m benchmarks.layers
"""

import json
import sys
from collections.abc import Iterator
from math import prod

import jax
import numpy as np

import emlpc
from benchmarks.paper import cold
from benchmarks.peers import by_hand, e3nn_flax
from benchmarks.peers.mlp import fastest, mlps
from benchmarks.steps import EXAMPLES, AdamStep, Network, compiled, example, normal
from benchmarks.timing import duration, interleaved, print_table, ratio, run_python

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


def growth(name: str) -> dict[str, float]:
    """The factors by which the data, our step's memory and both steps' times grow."""
    batch, *sizes = SIZES[name]
    found = []
    for n in sizes:
        model = emlpc.compile(EXAMPLES / f"{name}.emlp", n=n)
        networks = {"emlpc": compiled(model), **getattr(by_hand, name)(model)}
        steps = {who: AdamStep(network, batch) for who, network in networks.items()}
        times = interleaved(steps, 1.0)
        memory = steps["emlpc"].working_bytes()
        found.append([model.input_rep.size, memory, times["emlpc"], fastest(times, "by hand")])
    return dict(zip(("data", "memory", "time", "by hand"), np.divide(found[1], found[0]), strict=True))


def growths() -> Iterator[list[object]]:
    """glibc maps a buffer of over 32 MB afresh at each step; with huge pages, that costs far fewer faults."""
    for name, (_, *sizes) in SIZES.items():
        plain, huge = (
            run_python("-m", "benchmarks.layers", name, GLIBC_TUNABLES=f"glibc.malloc.hugetlb={on}").result
            for on in (0, 1)
        )
        times = (f"{ratio(grown['time'])} ({ratio(grown['by hand'])})" for grown in (plain, huge))
        builds = " → ".join(duration(build_time(name, f"-Dn={n}")) for n in sizes)
        title = f"{name}, n = {sizes[0]} → {sizes[1]}"
        yield [title, ratio(plain["data"]), ratio(plain["memory"]), *times, builds]


def main() -> None:
    print_table(["example", "batch", "Adam step", "peer", "ours / peer's"], against_peers())
    header = ["example", "data", "step memory", "step time (by hand)", "with huge pages", "cold build"]
    print_table(header, growths())
    print(f"A cold build of harmonics takes {duration(build_time('harmonics'))}.\n")


if __name__ == "__main__":
    print(json.dumps(growth(sys.argv[1]))) if sys.argv[1:] else main()
