"""Training on the native engine, beside its peers and beside the JAX engine.

python -m benchmarks.native_steps [mace] [paper] [cold] [growth] [--mace PYTHON] [--frames 3BPA.xyz]

emlpc's steps are those of `emlpc.fit`, with its shuffling, batching, clipping and snapshots. The peers
repeat one batch that is ready. Contenders take turns. To compare on one core, put `taskset -c 0` first.
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np

from benchmarks.paper import BATCH, TASKS, cold
from benchmarks.timing import duration, print_table, ratio, run_python

EXAMPLES = Path(__file__).parents[1] / "examples"

_GROWTH = {"graph": (64, 200), "cloud": (1000, 10000)}  # the example's n, and one with ten times the data
_COLD_RUNS = 3

# The command, up to its first finished step.
_FIRST_STEP = """
import os, sys
from emlpc.cli.main import main
from emlpc.training.progress import Progress
Progress.advance = lambda *_: os._exit(0)
main(sys.argv[1:])
sys.exit("no step was taken")
"""


def mace_turns(path: str | None) -> Iterator[int]:
    import emlpc
    from benchmarks.fit_turns import fit_turns
    from benchmarks.structures import MOLECULE_ELEMENTS, molecules

    model = emlpc.compile(EXAMPLES / "mace.emlp", elements=MOLECULE_ELEMENTS).only("energy", "forces")
    frames, rng = molecules(path), np.random.default_rng(0)
    for frame in frames:
        frame.info["energy"], frame.arrays["forces"] = rng.normal(), rng.normal(size=(len(frame), 3))
    loss = {"energy": "mse", "forces": "mse"}
    return fit_turns(model, frames, "native", batch=len(frames), loss=loss)


def mace(args: Namespace) -> Iterator[list[object]]:
    from benchmarks.fit_turns import step_times

    [ours] = step_times([mace_turns(args.frames)], args.clock, turns=20)
    yield ["emlpc, native", duration(ours), ""]
    for setting in ("eager", "script") if args.mace else ():
        job = json.dumps({"frames": args.frames, "setting": setting})
        figures = run_python("-m", "benchmarks.peers.mace_torch", job, python=args.mace).result
        theirs = figures["cpu" if args.clock is process_time else "wall"]
        yield [f"mace-torch, {setting}", duration(theirs), ratio(theirs / ours)]


def paper(args: Namespace) -> Iterator[list[object]]:
    import emlpc
    from benchmarks.fit_turns import fit_turns, plain_turns, random_data, step_times
    from benchmarks.peers.mlp import mlps
    from benchmarks.steps import AdamStep, compiled

    for task, (name, defines) in TASKS.items():
        model = emlpc.compile(EXAMPLES / f"{name}.emlp", **defines)
        peers = mlps(model.input_rep.size, model.output_rep.size).values()
        contenders = [fit_turns(model, random_data(model, 2 * BATCH), "native", batch=BATCH)]
        contenders += [plain_turns(AdamStep(one, BATCH)) for one in (compiled(model.native()), *peers)]
        ours, own_loop, *theirs = step_times(contenders, args.clock)
        yield [
            task,
            duration(ours),
            duration(min(theirs)),
            *(ratio(x / min(theirs)) for x in (ours, own_loop)),
        ]


def cold_start(args: Namespace) -> Iterator[list[object]]:
    """This comes first: a child's peak memory starts from its parent's, which has yet to import JAX."""
    from examples.paper import tasks

    draws = {"O(5)": tasks.o5, "inertia": tasks.inertia, "Lorentz": tasks.scattering}
    for task, (name, defines) in TASKS.items():
        with TemporaryDirectory() as folder:
            np.savez(f"{folder}/data.npz", **draws[task](np.random.default_rng(0), 3000))
            command = ["-c", _FIRST_STEP, "train", str(EXAMPLES / f"{name}.emlp"), f"{folder}/data.npz"]
            command += ["-o", "{}/model.safetensors", f"--batch={BATCH}", "--epochs=1", "--optimizer=adam"]
            command += [f"-D{key}={value}" for key, value in defines.items()]
            runs = [
                [cold(*command, "--engine", name) for name in ("native", "jax")] for _ in range(_COLD_RUNS)
            ]
        ours, theirs = (median(run.seconds for run in own) for own in zip(*runs, strict=True))
        small, large = (run.peak_bytes for run in runs[0])
        times = [duration(ours), duration(theirs), ratio(theirs / ours)]
        yield [task, *times, f"{small / 1e6:.0f} MB", f"{large / 1e6:.0f} MB", ratio(small / large)]


def growth(args: Namespace) -> Iterator[list[object]]:
    import emlpc
    from benchmarks.fit_turns import fit_turns, random_data, step_times

    for name, sizes in _GROWTH.items():
        models = [emlpc.compile(EXAMPLES / f"{name}.emlp", n=n) for n in sizes]
        contenders = [fit_turns(model, random_data(model, 16), "native", batch=16) for model in models]
        small, large = step_times(contenders, args.clock)
        data = ratio(models[1].input_rep.size / models[0].input_rep.size)
        yield [
            f"{name}, n = {sizes[0]} → {sizes[1]}",
            data,
            duration(small),
            duration(large),
            ratio(large / small),
        ]


_PARTS = {
    "cold": (cold_start, ["source to first step", "native", "JAX", "sooner", "memory", "JAX", "ratio"]),
    "mace": (mace, ["an Adam step of MACE on 5 frames", "time", "over emlpc's"]),
    "paper": (
        paper,
        [
            f"an Adam step at batch {BATCH}",
            "native",
            "the plain MLP in JAX",
            "ratio",
            "that of `model.native()`",
        ],
    ),
    "growth": (growth, ["example", "data", "a step", "a larger one", "ratio"]),
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--mace", help="an interpreter that has mace-torch")
    parser.add_argument("--frames", help="an XYZ file of 3BPA; without it, made-up frames of its size")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=process_time,
        default=perf_counter,
        help="time steps by the CPU, for a busy machine",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}; choose from {list(_PARTS)}")
    for name, (rows, header) in _PARTS.items():
        if name in args.parts or not args.parts:
            print_table(header, rows(args))


if __name__ == "__main__":
    main()
