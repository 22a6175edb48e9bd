"""What a gradient would cost on an H100, by XLA's compiler alone: launches, FLOPs and temporary memory.

    python -m benchmarks.launches [paper] [tagger] [mace] [crystal] [--mlip PYTHON]

It needs no GPU, and runs nothing. mlip needs an environment of its own, with the same packages for CUDA,
whose interpreter is named here; without one it is left out.
"""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks import h100
from benchmarks.paper import TASKS
from benchmarks.timing import print_table, ratio, run_python

MLIP_SETTINGS = "e3nn", "e3nn_symmetric", "e3j"  # its ways to take the symmetric contraction
_PARTS = "paper", "tagger", "mace", "crystal"
_HEADER = ["launches", "over the last row's", "GFLOP", "over", "temporary memory", "over"]


def compiled(form: str = "gpu", python: str = sys.executable, **job: Any) -> h100.Cost:
    """A machine with a GPU traces the form `gpu`. With the empty form, it is chosen on lowering."""
    environment = h100.environment()
    if environment is None:
        raise SystemExit(h100.MISSING)
    job = {"who": "emlpc", "measure": "gradient"} | job
    done = run_python(
        "-m", "benchmarks.gpu_jobs", json.dumps(job), python=python, EMLPC_FORM=form, **environment
    )
    return h100.Cost(**done.result)


def _forms(**job: Any) -> dict[str, h100.Cost]:
    return {"emlpc": compiled(**job), "emlpc, the CPU's form": compiled("cpu", **job)}


def _rows(costs: Mapping[str, h100.Cost]) -> Iterator[list[object]]:
    *_, last = costs.values()
    for name, cost in costs.items():
        launches = [cost.launches, ratio(cost.launches / last.launches)]
        flops = [f"{cost.flops / 1e9:.3g}", ratio(cost.flops / last.flops)]
        memory = [f"{cost.temporary_bytes / 1e6:,.0f} MB", ratio(cost.temporary_bytes / last.temporary_bytes)]
        yield [name, *launches, *flops, *memory]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--mlip", help="an interpreter that has mlip")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(_PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(_PARTS)}")
    parts = args.parts or _PARTS

    for task in TASKS if "paper" in parts else ():
        costs = _forms(task=task) | {"plain MLP": compiled(task=task, who="mlp, batch first")}
        print_table([f"{task}, batch 500", *_HEADER], _rows(costs))
    if "tagger" in parts:
        peers = {f"by hand, {layout}": compiled(task="tagger", who=layout) for layout in ("padded", "joined")}
        print_table(["tagger, 32 jets", *_HEADER], _rows(_forms(task="tagger") | peers))
        ways = {who: compiled(task="attention", who=who) for who in ("emlpc", "dot_product_attention")}
        print_table(["one attention layer", *_HEADER], _rows(ways))
    if "mace" in parts:
        costs = _forms(task="mace")
        for setting in MLIP_SETTINGS if args.mlip else ():
            costs[f"mlip, {setting}"] = compiled(python=args.mlip, task="mace", who=setting)
        print_table(["MACE at 128 copies, 32 molecules", *_HEADER], _rows(costs))
    if "crystal" in parts:
        costs = _forms(task="crystal", measure="outputs", atoms=100_000)
        rows = ([name, cost.launches, f"{cost.all_bytes / 1e9:.1f} GB"] for name, cost in costs.items())
        print_table(["forces on 100,000 atoms", "launches", "all memory"], rows)


if __name__ == "__main__":
    main()
