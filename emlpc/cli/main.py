"""The `emlpc` command. A subcommand is a module with `configure` and `run`, imported when it is called."""

import atexit
import gc
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

from emlpc.cli.options import chosen_limits, report
from emlpc.cli.results import ReaderGone, guarded_output
from emlpc.diagnostics import Code, CompileError, Diagnostic
from emlpc.diagnostics.limits import limits

COMMANDS = {
    "check": "report the errors and warnings of source files",
    "build": "write a model for JAX, PyTorch, ONNX, C or LAMMPS",
    "explain": "show each layer's reps, weights, cost and lowering",
    "verify": "measure the equivariance error of the emitted model",
    "import": "turn a trained Nequix, SevenNet or MACE into a checkpoint and its source",
    "train": "fit a model to data, and write a checkpoint",
    "predict": "run a checkpoint on data",
    "basis": "solve for the invariants of one representation",
    "groups": "list the standard library",
    "fmt": "format source files",
    "lsp": "run the language server on standard input and output",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status 0; 1 for a fault in the user's files or data; 2 for a wrong call."""
    if argv is None:  # the process is ours, and need not search all its objects for cycles as it ends
        argv = sys.argv[1:]
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # and so tidy up
    gc.set_threshold(50_000)  # trees and graphs live to the end, so frequent collections only cost time
    try:
        with guarded_output():
            return _run(argv)
    except CompileError as error:
        report(error.diagnostics)
    except MemoryError:
        report([Diagnostic(Code.LIMIT, "there is not enough memory for this")])
    except (ReaderGone, BrokenPipeError):  # of standard output, or of standard error
        pass
    except KeyboardInterrupt:
        return 130
    return 1


def _run(argv: Sequence[str]) -> int:
    args = _parser(argv[0] if argv else "").parse_args(argv)
    if args.version:
        print(f"emlpc {import_module('importlib.metadata').version('emlpc')}")
        return 0
    with limits(chosen_limits(args)):
        return args.run(args)


def _parser(called: str) -> ArgumentParser:
    parser = ArgumentParser(prog="emlpc", description="A compiler for equivariant neural networks.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND", required=called != "--version")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.allow_abbrev = False  # a later flag could make an abbreviation ambiguous
        if name == called:
            module = import_module(f"emlpc.cli.{name}{'_' * iskeyword(name)}")
            module.configure(command)
            command.set_defaults(run=module.run, parser=command)
    return parser
