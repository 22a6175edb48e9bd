"""The paper's three models at width 384 and batch 500, beside emlp 1.0.3 and a plain MLP.

    python -m benchmarks.paper

Cold figures are each from a fresh process with empty caches. emlp's construction leaves out its imports,
while our build is the whole command. emlp's step is timed in its own process, which needs 4 GB.
"""

import json
import sys
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.timing import Process, duration, interleaved, print_table, ratio, run_python

BATCH = 500
TASKS = {
    "O(5)": ("invariant", {}),
    "inertia": ("inertia", {}),
    "Lorentz": ("invariant", {"G": "Lorentz", "k": 4}),
}


def train_briefly(library: str, task: str) -> dict[str, float]:
    """From nothing imported to a few finished steps."""
    start, constructing = perf_counter(), 0.0
    from benchmarks.steps import AdamStep, example

    if library == "emlp":
        from benchmarks.peers import emlp_flax

        before = perf_counter()
        module = emlp_flax.construct(task)
        constructing = perf_counter() - before
        network = emlp_flax.initialised(*module)
    else:
        network = example(TASKS[task][0], **TASKS[task][1])
    step, ends = AdamStep(network, BATCH), []
    for _ in range(4):
        step()
        ends.append(perf_counter())
    later = median(b - a for a, b in pairwise(ends))
    return {"construct": constructing, "first": ends[0] - start, "step": later}


def cold(*args: str) -> Process:
    with TemporaryDirectory() as folder:
        return run_python(*(arg.format(folder) for arg in args), EMLPC_CACHE_DIR=folder)


def rows(task: str, emlp: Process, ours: Process) -> list[list[str]]:
    from benchmarks.peers.mlp import fastest, mlps
    from benchmarks.steps import EXAMPLES, AdamStep, example

    name, defines = TASKS[task]
    flags = [f"-D{key}={value}" for key, value in defines.items()]
    build = median(
        cold("-m", "emlpc", "build", str(EXAMPLES / f"{name}.emlp"), "-o", "{}/out", *flags).seconds
        for _ in range(3)
    )
    network = example(name, **defines)
    networks = {"emlpc": network, **mlps(network.inputs, network.outputs)}
    times = interleaved({name: AdamStep(network, BATCH) for name, network in networks.items()})

    def row(what: str, mine: float, peer: str, theirs: float) -> list[str]:
        show = (lambda size: f"{size / 1e9:.2f} GB") if "memory" in what else duration
        verdict = f"{ratio(theirs / mine)} less" if peer == "emlp" else f"{ratio(mine / theirs)} as long"
        return [task, what, show(mine), f"{peer}: {show(theirs)}", verdict]

    return [
        row("build", build, "emlp", emlp.result["construct"]),
        row("source to first step", ours.result["first"], "emlp", emlp.result["first"]),
        row("Adam step", times["emlpc"], "emlp", emlp.result["step"]),
        row("Adam step", times["emlpc"], "MLP", fastest(times)),
        row("peak memory", ours.peak_bytes, "emlp", emlp.peak_bytes),
    ]


def main() -> None:
    # All these come first: a child's peak memory starts from its parent's, which has yet to import JAX.
    runs = {task: [cold("-m", "benchmarks.paper", who, task) for who in ("emlp", "emlpc")] for task in TASKS}
    print_table(["model", "", "emlpc", "peer", "ratio"], (row for k in TASKS for row in rows(k, *runs[k])))


if __name__ == "__main__":
    print(json.dumps(train_briefly(*sys.argv[1:]))) if sys.argv[1:] else main()
