"""Every program through every interface: its time on a small and a large input, and its time to start.

taskset -c 0 python -m benchmarks.interfaces [PROGRAM ...] [--only INTERFACE ...] [--sizes ...] [--cpu-time]

The programs are those of `programs/` and `examples/`, or any source, with parameters as in `cloud,n=100`;
or a checkpoint, such as one that `emlpc import` wrote.
The interfaces are in `contenders.py`. They take turns, and each time is also given over the first in its row.
The column `auto` has the time of native code, which is what it takes, over the better engine's.

A start is a fresh process, to the end of its first call, step or, for `train`, short epoch: `cold` with empty
caches, and then `warm`.
"""

import os
import resource
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

from benchmarks.contenders import RUNNING, TRAINING, Contender
from benchmarks.fit_turns import step_times
from benchmarks.timing import duration, print_table, ratio, run_python
from benchmarks.workloads import Workload, programs

_SIZES = "small", "large", "cold", "warm"
_TURN = 0.05  # seconds


def _turns(call: Any, clock: Callable[[], float]) -> Iterator[int]:
    """The first turn is one call, and later ones grow to fill their time."""
    if isinstance(call, Iterator):
        yield from call
    count = 1
    while True:
        start = clock()
        for _ in range(count):
            call()
        spent = clock() - start
        yield count
        count = max(1, min(1000 * count, int(count * _TURN / max(spent, 1e-6))))


def _times(program: str, size: str, contenders: Mapping[str, Contender], args: Namespace) -> dict[str, float]:
    work, clock = Workload(program, size), process_time if args.cpu_time else perf_counter
    calls = {name: call for name, contender in contenders.items() if (call := contender(work))}
    times = dict(zip(calls, step_times([_turns(x, clock) for x in calls.values()], clock, 5), strict=True))
    for native in "predict", "train":
        if {native, f"{native}-jax"} <= times.keys():
            times["auto"] = times[native] / min(times[native], times[f"{native}-jax"])
    return times


def _start(program: str, name: str, cache: str, args: Namespace) -> float | None:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    child = run_python("-m", "benchmarks.interfaces", program, "--first-call", name, EMLPC_CACHE_DIR=cache)
    return (spent() - before if args.cpu_time else child.seconds) if child.printed else None


def _first_call(program: str, name: str) -> None:
    options = {"is_start": True} if name.startswith("train") else {}
    if call := (RUNNING | TRAINING)[name](Workload(program, "small"), **options):
        next(_turns(call, perf_counter))
        print("done", flush=True)
    os._exit(0)


def _rows(contenders: Mapping[str, Contender], args: Namespace) -> Iterator[list[str]]:
    for program in args.programs or programs():
        found = ((size, _times(program, size, contenders, args)) for size in _SIZES[:2] if size in args.sizes)
        yield from (_row(program, size, times, contenders) for size, times in found)
        starts: dict[str, dict[str, Any]] = {"cold": {}, "warm": {}}
        for name in contenders if starts.keys() & args.sizes else ():
            with TemporaryDirectory() as cache:
                for times in starts.values():
                    times[name] = _start(program, name, cache, args)
        yield from (_row(program, size, times, contenders) for size, times in starts.items() if times)


def _row(program: str, size: str, times: Mapping[str, Any], contenders: Mapping[str, Contender]) -> list[str]:
    first = next(filter(None, times.values()), 0)
    cells = [f"{duration(x)}, {ratio(x / first)}" if (x := times.get(name)) else "" for name in contenders]
    return [f"`{program}`", size, *cells, ratio(times["auto"]) if "auto" in times else ""]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="by default all")
    parser.add_argument("--only", nargs="+", choices=[*RUNNING, *TRAINING], default=[*RUNNING, *TRAINING])
    parser.add_argument("--sizes", nargs="+", choices=_SIZES, default=_SIZES)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--first-call", help="for a start: make one call of this interface, and exit")
    args = parser.parse_args()
    os.environ["EMLPC_THREADS"] = "1"
    if args.first_call:
        _first_call(args.programs[0], args.first_call)
    for title, kind in ("a call", RUNNING), ("an Adam step", TRAINING):
        if contenders := {name: one for name, one in kind.items() if name in args.only}:
            print_table([title, "", *contenders, "`auto`"], _rows(contenders, args))


if __name__ == "__main__":
    main()
