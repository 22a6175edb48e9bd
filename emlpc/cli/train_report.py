"""What `emlpc train` prints at the end: the weights that it kept, and their errors."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from math import isfinite
from typing import Any

from emlpc.cli.options import print_json
from emlpc.data.formats.chunks import quoted
from emlpc.inference.scoring import Compared, by_group, scores
from emlpc.training.run import Report, best_report

Outputs = Mapping[str, Compared]


def print_report(
    args: Namespace,
    engine: str,
    history: Sequence[Report],
    validated: Outputs | None,
    tested: Mapping[str, Outputs],
    key: str | None,
) -> None:
    """`tested` is for each test file. `key` is that of `--by`, if any data has it."""
    best = best_report(history)
    if args.json:
        summary = {"steps": history[-1].step, "best_step": best.step, "validation": best.validation}
        groups = {"by": {"key": key, **_tables(_table_of_groups, validated, tested)}} if key else {}
        print_json(
            {"path": args.output, "engine": engine, **summary, **_tables(_table, validated, tested), **groups}
        )
        return
    loss = "" if best.validation is None else f", validation loss {best.validation:.3g}"
    print(f"{args.output}: the weights of step {best.step:,} of {history[-1].step:,}{loss}")
    tests = [("test" if len(tested) == 1 else f"test {path}", outputs) for path, outputs in tested.items()]
    for data, outputs in ("validation", validated or {}), *tests:
        for name, compared in outputs.items():
            lines = {f"  {name}: {data}": compared}
            lines |= {f"    {key} {quoted(value)}:": part for value, part in by_group(compared).items()}
            for start, part in lines.items():
                if text := _text(part):
                    print(start, text)


def _tables(
    table: Callable[[Outputs], Any], validated: Outputs | None, tested: Mapping[str, Outputs]
) -> dict[str, Any]:
    """Several test files are each under their name."""
    files = {path: table(outputs) for path, outputs in tested.items()}
    tests = {"test": next(iter(files.values())) if len(files) == 1 else files}
    return tests if validated is None else {"validation_errors": table(validated), **tests}


def _table(outputs: Outputs) -> dict[str, dict[str, float | None]]:
    rows = {name: scores(compared) for name, compared in outputs.items()}
    return {
        name: {k: x if isfinite(x) else None for k, x in row.items()} for name, row in rows.items() if row
    }


def _table_of_groups(outputs: Outputs) -> dict[str, Any]:
    groups: dict[str, dict[str, Compared]] = {}
    for name, compared in outputs.items():
        for value, part in by_group(compared).items():
            groups.setdefault(value, {})[name] = part
    return {value: _table(own) for value, own in groups.items()}


def _text(compared: Compared) -> str:
    parts = (f"{metric} {value:.4g}" for metric, value in scores(compared).items())
    return ", ".join(parts).replace("_per_element", f" per {compared.summed}")
