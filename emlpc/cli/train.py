"""`emlpc train`: fit a model to data, and write a checkpoint."""

import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from math import isfinite
from pathlib import Path
from typing import Any

from emlpc.checkpoint.contents import DTYPES, LOSSES, Report, Settings, best_report
from emlpc.cli.options import add_json_flag, add_source_flags, assignment, count, print_json
from emlpc.cli.predict import add_columns_flag, chosen_columns
from emlpc.cli.reading import read_model
from emlpc.system.extras import require_extra
from emlpc.training.settings import DEFAULTS, checked

_TERMINATED = 128 + signal.SIGTERM  # the exit status, as a shell would report the signal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a .emlp file, or a checkpoint whose weights to start from"
    )
    parser.add_argument("data", metavar="DATA", help="an .npz or .csv file")
    parser.add_argument("-o", dest="output", metavar="CKPT", required=True, help="the checkpoint to write")
    parser.add_argument("--test", metavar="DATA", help="report the errors on this data")
    add_columns_flag(parser)
    parser.add_argument("--resume", action="store_true", help="go on from CKPT, if it exists")
    parser.add_argument("--plot", metavar="PNG", type=Path, help="draw the loss curve (.png, .svg or .pdf)")
    add_json_flag(parser)

    group = parser.add_argument_group("settings")

    def setting(name: str, text: str, **details: Any) -> None:
        default = f" (default {DEFAULTS[name]})" if DEFAULTS.get(name) else ""
        group.add_argument(f"--{name}", default=None, help=text + default, **details)

    setting("epochs", "passes over the data (default: about 5,000 steps)", metavar="N", type=count)
    setting("batch", "rows in a step, on all devices together", metavar="N", type=count)
    setting("lr", "the highest learning rate", metavar="X", type=float)
    setting("init", "a factor on the initial weights; 0.5 under --ode", metavar="X", type=float)
    setting("seed", "for weights, split, batches and dropout (default 0)", metavar="N", type=int)
    setting("validation", "a fraction to hold out, or a file", metavar="X|DATA", type=_number_or_text)
    setting("loss", f"one of {', '.join(LOSSES)}", metavar="NAME=LOSS", type=assignment, action="append")
    setting("weight", "a factor on one output's loss", metavar="NAME=X", type=assignment, action="append")
    setting("penalty", "a factor on the squared norm of what `relax` adds", metavar="X", type=float)
    setting("augment", "move rows by random group elements", action="store_true")
    setting(
        "ode", "inputs have a time axis of this step; outputs are their derivatives", metavar="DT", type=float
    )
    setting("dtype", "of the weights", choices=DTYPES)

    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="ADDRESS:PORT", help="where host 0 listens")
    hosts.add_argument("--hosts", metavar="N", type=count, help="how many there are")
    hosts.add_argument("--host", metavar="K", type=int, help="this one, from 0")
    add_source_flags(parser)


def run(args: Namespace) -> int:
    given = _settings(args)
    _check_call(args)
    model, weights = read_model(args)
    # JAX is imported only for a file that compiles.
    from emlpc.cli.train_progress import Progress, draw_losses
    from emlpc.training.devices import is_first_host, joined
    from emlpc.training.fitting import Job
    from emlpc.training.loop import Listener, Stopped
    from emlpc.training.prediction import run_model, scores

    job = Job(model, weights, chosen_columns(args), args.output, args.resume, given)
    data, test = job.read(args.data), job.read(args.test) if args.test else None
    history: list[Report] = [*job.saved.run.history] if job.saved and job.saved.run else []
    with ExitStack() as stack:
        if args.coordinator:
            stack.enter_context(_quiet_stdout())
            stack.enter_context(joined(args.coordinator, args.hosts, args.host))
        first = is_first_host()
        terminated = stack.enter_context(_noting_sigterm())
        try:
            with Progress(history, shown=first) as progress:
                model, params = job.run(data, Listener(progress.report, progress.advance, terminated))
        except Stopped as stopped:
            if first:
                message = (
                    f"stopped; `{args.output}` holds step {stopped.step:,}, and `--resume` goes on from it"
                )
                print(message, file=sys.stderr)
            return _TERMINATED
    if terminated():  # after the last step, so the checkpoint is complete
        return _TERMINATED
    if first:  # the other hosts have left, so they need not wait for the test
        errors = scores(run_model(model, params, test), test, job.fields) if test else {}
        _print(args, history, errors)
        if args.plot:
            draw_losses(args.plot, history, model.name)
    return 0


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _settings(args: Namespace) -> dict[str, Any]:
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    given["loss"] = args.loss and dict(args.loss)
    given["weight"] = args.weight and {name: _number_or_text(text) for name, text in args.weight}
    try:
        checked({**given, "validation": None} if isinstance(args.validation, str) else given)
    except ValueError as error:
        args.parser.error(f"--{error}")
    return given


def _check_call(args: Namespace) -> None:
    """Whatever would otherwise fail only after training."""
    if (args.coordinator, args.hosts, args.host).count(None) not in (0, 3):
        args.parser.error("--coordinator, --hosts and --host go together")
    if args.coordinator is not None:
        port = re.fullmatch(r"\S+:(\d{1,5})", args.coordinator)
        if not port or not 0 < int(port[1]) < 2**16 or args.host not in range(args.hosts):
            args.parser.error(
                "--coordinator must be ADDRESS:PORT, and --host from 0 to one less than --hosts"
            )
    if args.plot:
        if args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            args.parser.error("--plot must end in .png, .svg or .pdf")
        require_extra("matplotlib", "plot")


@contextmanager
def _noting_sigterm() -> Iterator[Callable[[], bool]]:
    """Whether the signal has come. The loop asks between steps, where all hosts can stop together."""
    received: list[int] = []
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _quiet_stdout() -> Iterator[None]:
    """Gloo greets its peers on standard output, which is for results alone."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _print(args: Namespace, history: list[Report], errors: dict[str, dict[str, float]]) -> None:
    best = best_report(history)
    if args.json:
        test = {name: {k: x if isfinite(x) else None for k, x in row.items()} for name, row in errors.items()}
        summary = {"steps": history[-1].step, "best_step": best.step, "validation": best.validation}
        print_json({"path": args.output, **summary, "test": test})
        return
    validated = "" if best.validation is None else f", validation loss {best.validation:.3g}"
    print(f"{args.output}: the weights of step {best.step:,} of {history[-1].step:,}{validated}")
    for name, row in errors.items():
        print(f"  {name}: test " + ", ".join(f"{metric} {value:.4g}" for metric, value in row.items()))
