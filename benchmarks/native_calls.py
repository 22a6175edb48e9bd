"""Native inference: ASE calls beside symmetrix-xl and mace-torch.

python -m benchmarks.native_calls [call] [large] [--mace PYTHON] [--widths 32 128] [--seconds 5]

The peers need an environment of their own, whose interpreter is named here; without one they are left out.
Each ASE call is measured in a process of its own, which is held to its cores. So this needs Linux.
"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from benchmarks.timing import duration, print_table, ratio, run_python

Figures: TypeAlias = Mapping[str, float]

_PARTS = "call", "large"
_JUMP = 1.0  # Å, which is more than any skin here


def _measured(
    args: Namespace, module: str, python: str = sys.executable, cores: int = 1, **job: Any
) -> Figures:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        task = json.dumps({"setting": "", "elements": 1, "seconds": args.seconds} | job)
        threads = dict.fromkeys(["EMLPC_THREADS", "OMP_NUM_THREADS"], str(cores))
        return run_python("-m", f"benchmarks.{module}", task, python=python, **threads).result
    finally:
        os.sched_setaffinity(0, allowed)


def _calls(args: Namespace, width: int, jump: float) -> Iterator[list[str]]:
    job = {"atoms": 1000, "jump": jump}
    ours = _measured(args, "native_mace", options={"width": width}, **job)

    def row(name: str, figures: Figures) -> list[str]:
        times = (
            text
            for key in ("wall", "cpu")
            for text in (duration(figures[key]), ratio(figures[key] / ours[key]))
        )
        return [name, *times, duration(figures["first"])]

    def peer(name: str, module: str, setting: str, **options: float) -> list[str]:
        try:
            return row(
                name, _measured(args, f"peers.{module}", args.mace, setting=setting, options=options, **job)
            )
        except SystemExit:  # symmetrix-xl gives up on a build that takes ten minutes
            return [name, "failed", *[""] * 4]

    yield row("emlpc", ours)
    if not args.mace:
        return
    for profile in args.profiles:
        for skin in [0.0] if jump else [0.5, 0.05]:
            yield peer(
                f"symmetrix-xl, {profile}, skin {skin} Å", "symmetrix_mace", profile, width=width, skin=skin
            )
    for setting in args.torch if jump else []:  # it searches at every call
        yield peer(f"mace-torch, {setting}", "mace_torch", setting, width=width)


def _large(args: Namespace) -> Iterator[list[str]]:
    several = [2] if len(os.sched_getaffinity(0)) > 1 else []
    first = None
    for atoms, jump in (1000, 0.0), (100_000, 0.0), (100_000, _JUMP):
        on_one = None
        for cores in 1, *several:
            figures = _measured(
                args, "native_mace", cores=cores, atoms=atoms, jump=jump, options={"width": 32}
            )
            each = figures["wall"] / atoms
            first, on_one = first or each, on_one or each
            name = f"{atoms:,}, with a search" if jump else f"{atoms:,}"
            times = duration(figures["wall"]), duration(each), ratio(each / first), ratio(on_one / each)
            yield [name, str(cores), *times, f"{figures['peak'] / 1e9:.2f} GB"]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--mace", help="an interpreter that has mace-torch and symmetrix-xl")
    parser.add_argument("--widths", nargs="+", type=int, default=[32, 128], help="MACE's copies")
    parser.add_argument("--profiles", nargs="*", default=["speed", "capacity"], help="of symmetrix-xl")
    parser.add_argument("--torch", nargs="*", default=["eager", "script", "compile"], help="of mace-torch")
    parser.add_argument("--seconds", type=float, default=5.0, help="for each measurement")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(_PARTS)}")
    parts = args.parts or _PARTS
    for width in args.widths if "call" in parts else []:
        for jump, search in (0.0, "neighbours reused"), (_JUMP, "with a search"):
            title = f"an ASE call on 1,000 atoms, {width} copies, {search}"
            header = [title, "time", "over emlpc's", "CPU time", "over", "first call"]
            print_table(header, _calls(args, width, jump))
    if "large" in parts:
        header = ["atoms", "cores", "time", "per atom", "over the first row's", "speed-up", "peak memory"]
        print_table(header, _large(args))


if __name__ == "__main__":
    main()
