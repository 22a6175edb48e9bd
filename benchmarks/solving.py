"""The time to a dense basis, uncached, against emlp 1.0.3.

    python -m benchmarks.solving

Each solve has a fresh process, which first solves SO(2)'s `T(1,1)` so that neither side's start-up counts.
Our time includes reading the group from the standard library; emlp's does not include making its group.
"""

import json
import os
import sys
from functools import cache
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.timing import duration, print_table, ratio, run_python

AGAINST_EMLP = [
    ("O(1,3)", 3, 3, "auto"),
    ("Sp(2)", 3, 3, "auto"),
    ("SU(3)", 3, 3, "auto"),
    ("S(6)", 5, 0, "auto"),
    ("Z(64)", 2, 0, "auto"),
    ("O(1,3)", 3, 3, "krylov"),
]
ALONE = [
    ("O(1,3)", "T(4,4)", "krylov"),
    ("O(1,3)", "T(4,4)", "auto"),
    ("SE(3)", "T(4,4)", "auto"),
    ("SU(8)", "Adjoint**3", "auto"),
]
RUNS = 5  # of each quick solve, for the median


def solve(group: str, rep: str, solver: str) -> dict:
    from emlpc import basis

    with TemporaryDirectory() as folder:
        os.environ["EMLPC_CACHE_DIR"] = folder
        basis("SO(2)", "T(1,1)").dense()
        start = perf_counter()
        found = basis(group, rep, solver=solver)
        size, dimension = found.dense().shape
        seconds = perf_counter() - start
    return {"size": size, "dimension": dimension, "solver": found.solver, "seconds": seconds}


def ours(group: str, rep: str, solver: str, runs: int) -> tuple[list[str], dict]:
    """The first cells of a row, and the result with its median time and peak memory."""
    processes = [run_python("-m", "benchmarks.solving", group, rep, solver) for _ in range(runs)]
    result = processes[0].result | {"peak": processes[0].peak_bytes}
    result["seconds"] = median(process.result["seconds"] for process in processes)
    method = result["solver"] + " (forced)" * (solver != "auto")
    cells = [f"`{group}`", f"`{rep}`", f"{result['size']:,}", f"{result['dimension']:,}", method]
    return [*cells, duration(result["seconds"])], result


@cache
def theirs(group: str, p: int, q: int) -> dict:
    return run_python("-m", "benchmarks.peers.emlp_basis", group, str(p), str(q)).result


def compared(group: str, p: int, q: int, solver: str) -> list[str]:
    cells, result = ours(group, f"T({p},{q})" if q else f"V**{p}", solver, RUNS)
    peer = theirs(group, p, q)
    differs = f" (dimension {peer['dimension']})" * (peer["dimension"] != result["dimension"])
    return [*cells, duration(peer["seconds"]) + differs, ratio(peer["seconds"] / result["seconds"])]


def alone(group: str, rep: str, solver: str) -> list[str]:
    cells, result = ours(group, rep, solver, 1)
    return [*cells, f"{result['peak'] / 1e6:.0f} MB"]


def main() -> None:
    header = ["group", "rep", "size", "dimension", "method", "emlpc"]
    print_table([*header, "emlp", "speed-up"], (compared(*case) for case in AGAINST_EMLP))
    print_table([*header, "peak memory"], (alone(*case) for case in ALONE))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(solve(*sys.argv[1:])))
    else:
        main()
