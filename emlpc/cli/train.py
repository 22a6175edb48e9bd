"""`emlpc train`: fit a model to data, and write a checkpoint."""

import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from emlpc.cli.data_flags import add_data_flags, chosen_columns
from emlpc.cli.options import add_json_flag, add_source_flags, assignment, count
from emlpc.cli.reading import read_model
from emlpc.cli.train_plots import draw_losses, draw_parity
from emlpc.cli.train_report import print_report
from emlpc.data.request import Reading
from emlpc.native.choice import ENGINES
from emlpc.system.extras import require_extra
from emlpc.training.settings import DTYPES, LOSSES, OPTIMIZERS, Settings, checked

_TERMINATED = 128 + signal.SIGTERM  # the exit status, as a shell would report the signal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a .emlp file, or a checkpoint whose weights to start from"
    )
    parser.add_argument("data", metavar="DATA", nargs="+", help="one or more files, which are one data set")
    parser.add_argument("-o", dest="output", metavar="CKPT", required=True, help="the checkpoint to write")
    parser.add_argument(
        "--test",
        metavar="DATA",
        action="append",
        default=[],
        help="report the errors on this file; repeatable",
    )
    add_data_flags(parser, training=True)
    parser.add_argument("--skip-missing", action="store_true", help="skip NaN and empty cells in outputs")
    parser.add_argument("--resume", action="store_true", help="go on from CKPT, if it exists")
    parser.add_argument("--plot", metavar="PNG", type=Path, help="draw the loss curve (.png, .svg or .pdf)")
    parser.add_argument(
        "--parity", metavar="PNG", type=Path, help="draw the results against the test or validation data"
    )
    add_json_flag(parser)

    group = parser.add_argument_group("settings")

    def setting(name: str, text: str, **details: Any) -> None:
        usual = getattr(Settings, name, None)
        default = f" (default {usual})" if usual else ""
        group.add_argument(f"--{name.replace('_', '-')}", default=None, help=text + default, **details)

    setting("epochs", "passes over the data (default: about 5,000 steps)", metavar="N", type=count)
    setting("minutes", "train for this long, in place of a number of epochs", metavar="X", type=float)
    setting(
        "batch",
        "samples in a step, on all devices together; with sets, by their size",
        metavar="N",
        type=count,
    )
    setting("lr", "the highest learning rate (default: the optimiser's)", metavar="X", type=float)
    setting("init", "a factor on the initial weights; 0.5 under --ode", metavar="X", type=float)
    setting("seed", "for weights, split, batches and dropout (default 0)", metavar="N", type=int)
    setting("validation", "a fraction to hold out, or a file", metavar="X|DATA", type=_number_or_text)
    setting("loss", f"one of {', '.join(LOSSES)}", metavar="NAME=LOSS", type=assignment, action="append")
    setting("weight", "a factor on one output's loss", metavar="NAME=X", type=assignment, action="append")
    setting(
        "delta", "the scaled error at which `huber` turns from squares to lengths", metavar="X", type=float
    )
    setting("average", "the decay of the weights' moving average; with sets, 0.99", metavar="X", type=float)
    setting("penalty", "a factor on the squared norm of what `relax` adds", metavar="X", type=float)
    setting("augment", "move rows by random group elements", action="store_true")
    setting(
        "ode", "inputs have a time axis of this step; outputs are their derivatives", metavar="DT", type=float
    )
    setting("optimizer", "the rule by which a gradient changes the weights", choices=OPTIMIZERS)
    setting("weight_decay", "each step shrinks the weights by this times the rate", metavar="X", type=float)
    setting(
        "freeze", "a glob on the names of weights that stay as they are", metavar="PATTERN", action="append"
    )
    setting("patience", "stop after so many validations without gain", metavar="N", type=count)
    setting("trust_labels", "do not stop for labels that contradict each other", action="store_true")
    setting("dtype", "of the weights", choices=DTYPES)
    setting("engine", "`auto` is native code on one CPU device, and otherwise JAX", choices=ENGINES)

    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="ADDRESS:PORT", help="where host 0 listens")
    hosts.add_argument("--hosts", metavar="N", type=count, help="how many there are")
    hosts.add_argument("--host", metavar="K", type=int, help="this one, from 0")
    add_source_flags(parser)


def run(args: Namespace) -> int:
    given = _settings(args)
    _check_call(args)
    model, weights = read_model(args)
    # These are imported only for a file that compiles.
    from emlpc.training.fitting import Job
    from emlpc.training.hosts import is_first_host, joined
    from emlpc.training.loop import Listener, Stopped
    from emlpc.training.progress import Progress

    reading = Reading(
        chosen_columns(args),
        args.sample,
        args.skip_missing,
        dict(args.scale),
        args.types,
        args.weights,
        args.by,
    )
    job = Job(model, weights, reading, args.output, args.resume, given, with_hosts=bool(args.coordinator))
    data, tests = job.read(args.data), {path: job.read(path, testing=True) for path in args.test}
    history = [*job.resumed.history] if job.resumed else []
    with ExitStack() as stack:
        if args.coordinator:
            stack.enter_context(_quiet_stdout())
            stack.enter_context(joined(args.coordinator, args.hosts, args.host))
        first = is_first_host()
        if first:
            print(data.keys_note(), file=sys.stderr)
        progress = Progress(first, history.append, history[-1].step if history else -1)
        terminated = stack.enter_context(
            _noting_sigterm(lambda: progress.has_begun or bool(args.coordinator))
        )
        try:
            with progress:
                model, params = job.run(
                    data, Listener(progress.report, progress.advance, terminated), tests.values()
                )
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
        # With sets or groups, the errors on the held-out data are reported too.
        is_reported = bool(data.interface.sets or data.group_key)
        validated = (
            job.compare(model, params, job.held_out) if is_reported or (args.parity and not tests) else {}
        )
        tested = {path: job.compare(model, params, test) for path, test in tests.items()}
        key = next(filter(None, (one.group_key for one in (data, *tests.values()))), None)
        print_report(args, job.engine, history, validated if is_reported else None, tested, key)
        if args.plot:
            draw_losses(args.plot, history, model.name)
        if args.parity:
            title = f"{model.name}, on {'test' if tests else 'validation'} data"
            draw_parity(args.parity, tested or {"": validated}, title)
    return 0


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _settings(args: Namespace) -> dict[str, Any]:
    given = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    given["loss"] = args.loss and dict(args.loss)
    given["weight"] = args.weight and {name: _number_or_text(text) for name, text in args.weight}
    try:
        checked({**given, "validation": None} if isinstance(args.validation, str) else given)
    except ValueError as error:
        args.parser.error(f"--{str(error).replace('weight_decay', 'weight-decay')}")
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
    for flag, path in ("--plot", args.plot), ("--parity", args.parity):
        if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            args.parser.error(f"{flag} must end in .png, .svg or .pdf")
        if path:
            require_extra("matplotlib", "plot")
    if args.parity and not args.test and args.validation == 0:
        args.parser.error("--parity needs --test, or validation data")


@contextmanager
def _noting_sigterm(must_wait: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
    """Whether the signal has come. The loop asks between steps, where all hosts can stop together.

    Until there is a step to save or a host to wait for, the signal ends the command at once.
    """
    received: list[int] = []
    before = signal.signal(
        signal.SIGTERM, lambda n, _: received.append(n) if must_wait() else sys.exit(_TERMINATED)
    )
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
