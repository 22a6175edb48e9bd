"""`python -m examples.paper EXPERIMENT` runs its cells, prints its tables and draws its plots.

Each finished run is a line of `results.jsonl`, and is not run again, so it is safe to stop.
"""

import json
import sys
from argparse import ArgumentParser
from fnmatch import fnmatchcase
from pathlib import Path

import jax

from examples.paper.cells import EXPERIMENTS, cells
from examples.paper.report import report
from examples.paper.runs import run


def main(argv: list[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m examples.paper", description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument(
        "-o", dest="folder", type=Path, default=Path("runs/paper"), help="default: runs/paper"
    )
    parser.add_argument("--only", nargs="*", default=["*"], help="run just these, such as '*/o5/*/n=30/*'")
    parser.add_argument("--ethanol", type=Path, help="a folder with ethanol_train.npz and ethanol_test.npz")
    parser.add_argument("--cache", help="a folder for JAX's compiled programs, which the seeds share")
    args = parser.parse_args(argv)
    if args.cache:
        jax.config.update("jax_compilation_cache_dir", args.cache)

    args.folder.mkdir(parents=True, exist_ok=True)
    path = args.folder / "results.jsonl"
    path.touch()

    def results() -> dict[str, dict]:
        return {row["name"]: row for row in map(json.loads, path.read_text("utf-8").splitlines())}

    for cell in (c for pattern in args.only for c in cells(args.experiment) if fnmatchcase(c.name, pattern)):
        if cell.name not in results() and (args.ethanol or cell.task != "ethanol"):
            result = run(cell, args.ethanol)
            with path.open("a", encoding="utf-8") as file:
                print(json.dumps({"name": cell.name, **result}), file=file)
            print(
                f"{cell.name}: {result['error']:.3g} after {result['cpu_seconds']} s of CPU", file=sys.stderr
            )
    print(report(args.experiment, results(), args.folder))


if __name__ == "__main__":
    main()
