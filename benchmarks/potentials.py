"""MACE in emlpc beside mace-torch and mlip: a training step, an ASE call, and how a call grows.

python -m benchmarks.potentials [step] [call] [growth] [--mace PYTHON] [--mlip PYTHON] [--frames 3BPA.xyz]

Each peer needs an environment of its own, whose interpreter is named here; without one it is left out.
Every measurement is a process of its own. To compare on one core, put `taskset -c 0` first.
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from benchmarks.timing import duration, print_table, ratio, run_python

Figures: TypeAlias = Mapping[str, float]

_HEADER = ["time", "over the first row's", "CPU time", "over", "memory beyond imports", "over", "first call"]
_PARTS = "step", "call", "growth"


def _ours(**job: Any) -> Figures:
    return run_python("-m", "benchmarks.own_mace", json.dumps(job | {"setting": ""})).result


def _row(name: str, figures: Figures, first: Figures) -> list[str]:
    cells = [name]
    for key, text in ("wall", duration), ("cpu", duration), ("bytes", lambda size: f"{size / 1e9:.2f} GB"):
        cells += [text(figures[key]), ratio(figures[key] / first[key])]
    return [*cells, duration(figures["first"])]


def _beside_peers(args: Namespace, **job: Any) -> Iterator[list[str]]:
    ours = _ours(**job)
    yield _row("emlpc", ours, ours)
    torch_settings = ["eager", "script", "compile"] if "atoms" in job else ["eager", "script"]
    peers = [
        ("mace-torch", "mace_torch", args.mace, torch_settings),
        ("mlip", "mlip_mace", args.mlip, ["e3j", "e3nn"]),
    ]
    for name, module, python, settings in peers:
        for setting in settings if python else []:
            if args.settings and setting not in args.settings:
                continue
            task = json.dumps(job | {"setting": setting})
            theirs = run_python("-m", f"benchmarks.peers.{module}", task, python=python).result
            yield _row(f"{name}, {setting}", theirs, ours)


def _growth() -> Iterator[list[str]]:
    first = _ours(atoms=1000, elements=1)
    yield _row("1,000 atoms", first, first)
    yield _row("1,000 atoms of 89 elements", _ours(atoms=1000, elements=89), first)
    yield _row("10,000 atoms", _ours(atoms=10_000, elements=1), first)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--mace", help="an interpreter that has mace-torch")
    parser.add_argument("--mlip", help="an interpreter that has mlip")
    parser.add_argument("--frames", help="an XYZ file of 3BPA; without it, made-up frames of its size")
    parser.add_argument("--settings", nargs="+", help="run the peers only with these, such as `eager e3j`")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(_PARTS)}")
    parts = args.parts or _PARTS
    if "step" in parts:
        title = f"an Adam step on 5 {'frames of 3BPA' if args.frames else 'made-up frames'}"
        print_table([title, *_HEADER], _beside_peers(args, frames=args.frames))
    if "call" in parts:
        print_table(["an ASE call on 1,000 atoms", *_HEADER], _beside_peers(args, atoms=1000, elements=1))
    if "growth" in parts:
        print_table(["emlpc's ASE call", *_HEADER], _growth())


if __name__ == "__main__":
    main()
