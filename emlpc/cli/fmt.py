"""`emlpc fmt`: the formatter."""

import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from emlpc.cli.options import add_json_flag, add_limit_flags, print_json, report
from emlpc.cli.results import writing_results
from emlpc.diagnostics import CompileError
from emlpc.diagnostics.limits import Limit
from emlpc.syntax import read_source
from emlpc.syntax.formatter import format_source
from emlpc.syntax.source import decode_source
from emlpc.system.files import atomic_file, writing


def configure(parser: ArgumentParser) -> None:
    text = "a file; a folder, for all its .emlp files; or `-`, from standard input to standard output"
    parser.add_argument("paths", metavar="PATH", nargs="+", help=text)
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 if a file would change")
    add_json_flag(parser)
    add_limit_flags(parser, (Limit.SOURCE_BYTES, Limit.DEPTH, Limit.INTEGER_BITS))


def run(args: Namespace) -> int:
    if "-" in args.paths and not args.check and (args.json or len(args.paths) > 1):
        args.parser.error("`-` prints the formatted text, so it goes with no other path and no --json")
    changed, failed = [], False
    for name in dict.fromkeys(_files(args.paths)):
        try:
            if _format(name, args.check):
                changed.append(name)
        except CompileError as error:
            report(error.diagnostics)
            failed = True
    if args.json:
        print_json(changed)
    elif args.check or args.paths != ["-"]:
        for name in changed:
            print(f"would format {name}" if args.check else f"formatted {name}")
    return int(failed or (args.check and bool(changed)))


def _files(paths: list[str]) -> Iterator[str]:
    """Hidden folders, such as `.venv`, hold other people's files."""
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            yield path
            continue
        for file in sorted(Path(path).rglob("*.emlp")):
            if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
                yield str(file)


def _format(name: str, check: bool) -> bool:
    """Whether the text changes. A file that differs only in its line ends is left as it is."""
    if name == "-":
        source = decode_source("<stdin>", sys.stdin.buffer.read(Limit.SOURCE_BYTES.current + 1))
    else:
        source = read_source(name)
    text = format_source(source)
    if name == "-" and not check:
        with writing_results():
            sys.stdout.buffer.write(text.encode())
    elif text != source.text and not check:
        with writing(name):
            open(name, "rb+").close()  # a rename would replace even a read-only file
        with atomic_file(name) as temporary:
            temporary.write_bytes(text.encode())
            shutil.copymode(name, temporary)
    return text != source.text
