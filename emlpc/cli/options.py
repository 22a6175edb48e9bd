"""The flags that several commands share, and how they all report."""

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from pathlib import Path

from emlpc.diagnostics import Diagnostic
from emlpc.diagnostics.limits import Limit


def add_source_flags(parser: ArgumentParser, model: bool = True) -> None:
    """`args.defines` is a list of (name, expression) pairs, and `args.include` a list of folders."""
    parser.add_argument(
        "-D",
        dest="defines",
        metavar="NAME=EXPR",
        type=assignment,
        action="append",
        default=[],
        help="set a parameter",
    )
    parser.add_argument(
        "-I",
        dest="include",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="look for imports here too",
    )
    if model:
        parser.add_argument("--model", metavar="NAME", help="choose one of a file's models")
    add_limit_flags(parser, Limit)


def add_limit_flags(parser: ArgumentParser, chosen: Iterable[Limit]) -> None:
    limits = parser.add_argument_group("limits")
    for limit in chosen:
        text = f"{limit.unit} (default {limit.default:,})"
        limits.add_argument(limit.flag, dest=f"max_{limit.name}", metavar="N", type=count, help=text)


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals and value):
        raise ArgumentTypeError(f"expected NAME=VALUE, but found {text!r}")
    return name, value


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def count(text: str) -> int:
    """A positive whole number, which may be written as `1e9`."""
    try:
        value = float(text)
    except ValueError:
        value = 0.0
    if value < 1 or not value.is_integer():
        raise ArgumentTypeError(f"expected a positive whole number, but found {text!r}")
    return int(value)


def chosen_limits(args: Namespace) -> dict[Limit, int]:
    return {limit: value for limit in Limit if (value := getattr(args, f"max_{limit.name}", None))}


def report(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(diagnostic, end="\n\n", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
