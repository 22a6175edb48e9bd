"""`emlpc train` with Adam: the share of time in steps, and memory.

The share counts from the end of compilation to the end of the command. To time the step, each call is
waited for, so the host cannot prepare a batch meanwhile as it otherwise does: the share is a lower bound.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.timing import duration, print_table, run_python
from examples.paper import tasks

EXAMPLES = Path(__file__).parents[1] / "examples"
PAPER, SMALL = [EXAMPLES / "invariant.emlp"], [EXAMPLES / "paper" / "best.emlp", "--model", "Angles"]


def timed_train(*args):
    """Run the command in this process, and print its times."""
    from emlpc.cli.main import main
    from emlpc.training.engines.jax_steps import JaxStepper
    from emlpc.training.engines.native_steps import NativeStepper

    calls = []

    def timed(train):
        def waited_for(*arguments):
            start, (state, losses) = perf_counter(), train(*arguments)
            losses = np.asarray(losses)
            calls.append((start, perf_counter()))
            return state, losses

        return waited_for

    for stepper in JaxStepper, NativeStepper:
        stepper.train = timed(stepper.train)
    status = main(["train", *args])
    stepping = sum(end - start for start, end in calls[1:])
    print(json.dumps({"stepping": stepping, "total": perf_counter() - calls[0][1]}))
    sys.exit(status)


def train(folder, model, rows, suffix, *flags):
    data, path = tasks.o5(np.random.default_rng(0), rows), folder / f"data{suffix}"
    if suffix == ".npz":
        np.savez(path, **data)
    else:
        header = ",".join([*(f"x_{k}" for k in range(10)), "y"])
        np.savetxt(
            path, np.column_stack([data["x"].reshape(rows, -1), data["y"]]), "%.8g", ",", header=header
        )
    args = [*model, path, "-o", folder / "model.safetensors", "--optimizer", "adam", *flags]
    return run_python("-m", "benchmarks.training", *map(str, args))


def shares(folder):
    for name, model, rows, *flags in (
        ("the paper's O(5) network", PAPER, 30_000, "--batch", 500, "--epochs", 10),
        ("`Angles`, a small one", SMALL, 3000, "--epochs", 1000),
        ("`Angles`, a small one", SMALL, 1_000_000),
    ):
        times = train(folder, model, rows, ".npz", *flags).result
        yield name, f"{rows:,}", duration(times["total"]), f"{times['stepping'] / times['total']:.0%}"


def memory(folder):
    least = None
    for rows, suffix in (1000, ".npz"), (1_000_000, ".npz"), (4_000_000, ".npz"), (1_000_000, ".csv"):
        process, size = train(folder, SMALL, rows, suffix, "--epochs", 1), 8 * 11 * rows
        least = least or process.peak_bytes
        growth = f"{(process.peak_bytes - least) / size:.1f}×" if rows > 1000 else ""
        megabytes = (f"{count / 1e6:.0f} MB" for count in (size, process.peak_bytes))
        yield f"{rows:,}", suffix, *megabytes, growth, duration(process.seconds)


def main():
    with TemporaryDirectory() as folder:
        print_table(
            ["model", "rows", "time after compilation", "in the compiled steps"], shares(Path(folder))
        )
        header = [
            "rows",
            "file",
            "data in float64",
            "peak memory",
            "growth / data",
            "one epoch, whole process",
        ]
        print_table(header, memory(Path(folder)))


if __name__ == "__main__":
    timed_train(*sys.argv[1:]) if sys.argv[1:] else main()
