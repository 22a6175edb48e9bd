"""`emlpc check`: errors and warnings."""

from argparse import ArgumentParser, Namespace

from emlpc import pipeline
from emlpc.cli.options import add_json_flag, add_source_flags, print_json, report
from emlpc.diagnostics import CompileError, Diagnostic
from emlpc.syntax import read_source


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a .emlp file")
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    found: list[Diagnostic] = []
    for file in args.files:
        try:
            found += pipeline.check(
                read_source(file), model=args.model, defines=dict(args.defines), include=args.include
            )
        except CompileError as error:
            found += error.diagnostics
    found = list(dict.fromkeys(found))  # a library that two of the files import speaks once
    if args.json:
        print_json([diagnostic.as_json() for diagnostic in found])
    else:
        report(found)
    return int(any(diagnostic.severity == "error" for diagnostic in found))
