"""Solve every row of the tables of known dimensions, uncached, each in a process of its own.

    python -m benchmarks.dimensions [--all] [--match TEXT]

A row's time covers reading its group, solving, one `expand` and one `project`. Its error is how far a random
group element moves the expanded vector: a check that shares nothing with the solvers' own residual.
In skew coordinates that check loses digits itself, so it does not decide whether a row passes.
"""

import os
import resource
import sys
from argparse import ArgumentParser
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np

from emlpc import basis
from tests.data.tables import Row, known_rows

SECONDS, BYTES, RESIDUAL = 60, 4e9, 1e-9
SHOWN_FROM = 10**5  # coordinates


class Result(NamedTuple):
    dimension: int
    solver: str
    residual: float
    error: float
    seconds: float
    processor: float
    peak: float


def measure(row: Row) -> Result:
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        os.environ["EMLPC_CACHE_DIR"] = folder
        start, used = perf_counter(), process_time()
        found = basis(row.group, row.rep, row.source)
        vector = found.expand(rng.standard_normal(found.dimension))
        projected = found.project(vector)
        seconds, processor = perf_counter() - start, process_time() - used
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    moved = found.rep.act(found.rep.group.sample(rng), vector)
    error = max(np.linalg.norm(other - vector) for other in (moved, projected)) / (
        np.linalg.norm(vector) or 1
    )
    return Result(found.dimension, found.solver, found.residual, float(error), seconds, processor, peak)


def passes(row: Row, result: Result) -> bool:
    within = result.seconds < SECONDS and result.peak < BYTES and result.residual < RESIDUAL
    return within and result.dimension == row.dimension


def main() -> int:
    parser = ArgumentParser(description="Solve every row of the tables of known dimensions.")
    parser.add_argument("--all", action="store_true", help="print the small rows too")
    parser.add_argument("--match", default="", metavar="TEXT", help="only the groups that contain this")
    args = parser.parse_args()
    rows = [row for row in known_rows() if args.match in row.group]
    basis("Trivial(1)", "V")  # the parser's tables are built once, before the processes fork

    print("| group | rep | size | dimension | solver | residual | error | seconds | CPU seconds | peak MB |")
    print("|---|---|--:|--:|---|--:|--:|--:|--:|--:|")
    results = []
    with get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for row, result in zip(rows, pool.imap(measure, rows), strict=True):
            results.append(result)
            if args.all or row.size >= SHOWN_FROM or result.seconds >= 1 or not passes(row, result):
                wrong = "" if result.dimension == row.dimension else f" (WRONG: it is {row.dimension:,})"
                print(
                    f"| `{row.group}` | `{row.rep}` | {row.size:,} | {result.dimension:,}{wrong} "
                    f"| {result.solver} | {result.residual:.0e} | {result.error:.0e} "
                    f"| {result.seconds:.2f} | {result.processor:.2f} | {result.peak / 1e6:.0f} |",
                    flush=True,
                )
    passed = sum(map(passes, rows, results))
    print(f"\n{passed} of {len(rows)} rows are right, within {SECONDS} s and {BYTES / 1e9:.0f} GB.")
    if results:
        worst = Result(*map(max, zip(*results, strict=True)))
        print(
            f"Worst: {worst.seconds:.1f} s ({worst.processor:.1f} s of CPU), {worst.peak / 1e6:.0f} MB, "
            f"a residual of {worst.residual:.0e}. "
            f"In all: {sum(result.processor for result in results):.0f} s of CPU."
        )
    return int(passed < len(rows))


if __name__ == "__main__":
    sys.exit(main())
