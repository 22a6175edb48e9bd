"""What `emlpc train` prints at the end: the weights that it kept, and their errors."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from math import isfinite

from emlpc.cli.options import print_json
from emlpc.training.run import Report, best_report
from emlpc.training.scoring import Compared, scores

Outputs = Mapping[str, Compared]


def print_report(
    args: Namespace, engine: str, history: Sequence[Report], validated: Outputs | None, tested: Outputs
) -> None:
    best = best_report(history)
    if args.json:
        summary = {"steps": history[-1].step, "best_step": best.step, "validation": best.validation}
        errors = {} if validated is None else {"validation_errors": _table(validated)}
        print_json({"path": args.output, "engine": engine, **summary, **errors, "test": _table(tested)})
        return
    loss = "" if best.validation is None else f", validation loss {best.validation:.3g}"
    print(f"{args.output}: the weights of step {best.step:,} of {history[-1].step:,}{loss}")
    for data, outputs in ("validation", validated or {}), ("test", tested):
        for name, compared in outputs.items():
            if text := _text(compared):
                print(f"  {name}: {data} {text}")


def _table(outputs: Outputs) -> dict[str, dict[str, float | None]]:
    rows = {name: scores(compared) for name, compared in outputs.items()}
    return {
        name: {k: x if isfinite(x) else None for k, x in row.items()} for name, row in rows.items() if row
    }


def _text(compared: Compared) -> str:
    parts = (f"{metric} {value:.4g}" for metric, value in scores(compared).items())
    return ", ".join(parts).replace("_per_element", f" per {compared.summed}")
