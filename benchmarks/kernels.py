"""Where native code spends its time, and each kernel's share of one core's peak.

python -m benchmarks.kernels [--each] [--only call step 'O(5)' inertia Lorentz] [--frames 3BPA.xyz]

The peak is measured, by multiply-adds in registers. The generated code is made to say which kernel is running
and to count its FLOPs, and a timer samples that. A function such as `exp` counts as one FLOP, and the spare
lanes of a vector as none, so the shares are lower bounds.
"""

import ctypes
import os
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any
from unittest.mock import patch

import numpy as np

import emlpc
from benchmarks import native_mace, native_steps, structures
from benchmarks.fit_turns import fit_turns, random_data
from benchmarks.paper import BATCH, TASKS
from benchmarks.timing import print_table
from emlpc.backends.c import walks
from emlpc.backends.c.program import source_of
from emlpc.loops.cpu import values
from emlpc.loops.cpu.steps import Cut, EdgeWalk, Loop, Matmul, Step, Strips
from emlpc.native import toolchain

_MOST_KERNELS = 1 << 16
_PERIOD = 500  # microseconds between samples
_OUTSIDE = "outside the kernels"


def _flops(step: Step) -> int:
    """For one row."""
    if isinstance(step, Matmul):
        return 2 * prod(step.sizes)
    if not isinstance(step, Loop):
        return 0
    count = sum(store.pooling is not None for store in step.stores)
    for value in step.values:
        if isinstance(value.op, values.Sum):
            factors = value.op.coefficients
            count += len(factors) - 1 + sum(abs(factor) != 1 for factor in factors)
        elif not isinstance(value.op, values.Load | values.Number):
            count += 1
    return count * prod(step.sizes)


def _kind(step: Step, rows: object) -> str:
    if not _flops(step):
        return "copies, transposes and fills"
    work = "matrix products" if isinstance(step, Matmul) else "fused loops"
    return f"{work}, per `{str(rows).rstrip('.')}`" if rows else "work on the weights alone"


class Profiler:
    """Kernel 0 is all that happens between the others: Python, the search for edges, and Adam."""

    def __init__(self) -> None:
        source = Path(__file__).with_suffix(".c").read_text("utf-8")
        unit = toolchain.Unit(f"#define REAL_BYTES 4\n{source_of('vectors.h')}{source}", toolchain.THOROUGHLY)
        self.library = toolchain.library([unit])
        self.library.peak_work.restype = ctypes.c_double
        self.running = np.zeros(1, np.int64)
        self.samples, self.flops = np.zeros((2, _MOST_KERNELS), np.int64)
        self.kinds, self.sizes = [_OUTSIDE], [()]

    def peak(self) -> float:
        """FLOP/s, at best."""
        arguments = ctypes.c_long(20_000_000), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float())
        rates = []
        for _ in range(10):
            start = process_time()
            rates.append(self.library.peak_work(*arguments) / (process_time() - start))
        return max(rates)

    @contextmanager
    def marking_kernels(self) -> Iterator[None]:
        """Code that is generated meanwhile writes to this profiler's arrays."""
        plain = walks._Steps._step
        running = f"*(volatile int64_t *){self.running.ctypes.data}"

        def marked(printer: Any, step: Step, tile: Any, cut: Cut | None = None) -> list[str]:
            lines = plain(printer, step, tile, cut)
            if isinstance(step, EdgeWalk | Strips):
                return lines
            number = len(self.kinds)
            self.kinds.append(_kind(step, tile.rows))
            self.sizes.append(getattr(step, "sizes", ()))
            flops = f"{_flops(step)}L * {tile.n if tile.rows else 1}"
            if cut and cut.axis is not None:
                flops += f" / {self.sizes[-1][cut.axis]} * stop"
            counted = f"((int64_t *){self.flops.ctypes.data})[{number}] += {flops};"
            return [f"{running} = {number};", *lines, f"{running} = 0;", counted]

        with patch.object(walks._Steps, "_step", marked):
            yield

    def measure(self, work: Callable[[], object], seconds: float) -> np.ndarray:
        """Each kernel's seconds. Its FLOPs are left in `flops`."""
        arrays = [ctypes.c_void_p(array.ctypes.data) for array in (self.running, self.samples)]
        work()  # compiles
        self.samples[:] = self.flops[:] = 0
        self.library.sample_every(ctypes.c_long(_PERIOD), *arrays)
        start = process_time()
        while process_time() - start < seconds:
            work()
        elapsed = process_time() - start
        self.library.sample_every(ctypes.c_long(0), *arrays)
        return elapsed * self.samples / self.samples.sum()


@contextmanager
def _work(name: str, args: Namespace) -> Iterator[Callable[[], object]]:
    if name == "call":
        atoms = structures.crystal(1000, 1)
        atoms.calc = native_mace.calculator(atoms, "", width=32)
        yield structures.moving(atoms, 0.0)
        return
    if name == "step":
        turns = native_steps.mace_turns(args.frames)
    else:
        example, defines = TASKS[name]
        model = emlpc.compile(native_mace.EXAMPLES / f"{example}.emlp", **defines)
        turns = fit_turns(model, random_data(model, 2 * BATCH), "native", batch=BATCH)
    with closing(turns):
        yield lambda: next(turns)


def _rows(profiler: Profiler, seconds: np.ndarray, peak: float, each: bool) -> Iterator[list[str]]:
    groups = defaultdict(list)
    for number in np.flatnonzero(seconds + profiler.flops):
        kind = profiler.kinds[number]
        groups[f"{number}: {kind}, {profiler.sizes[number]}" if each else kind].append(number)
    by_time = sorted(groups.items(), key=lambda group: -seconds[group[1]].sum())
    for name, numbers in [*by_time, ("all", slice(None))]:
        spent, flops = seconds[numbers].sum(), profiler.flops[numbers].sum()
        if (share := spent / seconds.sum()) >= 0.005:
            rates = [f"{flops / spent / 1e9:.0f}", f"{flops / spent / peak:.0%}"] if flops else ["", ""]
            yield [name, f"{share:.0%}", *rates]


def main() -> None:
    names = ["call", "step", *TASKS]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, help="`call` and `step` are MACE's"
    )
    parser.add_argument("--each", action="store_true", help="list single kernels, and not their kinds")
    parser.add_argument("--frames", help="an XYZ file of 3BPA; without it, made-up frames of its size")
    parser.add_argument("--seconds", type=float, default=5.0, help="for each measurement")
    args = parser.parse_args()
    with TemporaryDirectory() as cache:  # marked code holds this process's addresses, so it must not be kept
        os.environ.update(EMLPC_CACHE_DIR=cache, EMLPC_THREADS="1")
        profiler = Profiler()
        peak = profiler.peak()
        print(f"One core's peak in float32 is {peak / 1e9:.0f} GFLOP/s.\n")
        for name in args.only:
            with profiler.marking_kernels(), _work(name, args) as work:
                seconds = profiler.measure(work, args.seconds)
            print_table(
                [name, "of the time", "GFLOP/s", "of the peak"], _rows(profiler, seconds, peak, args.each)
            )


if __name__ == "__main__":
    main()
