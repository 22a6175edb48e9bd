"""`emlpc lsp`: the language server."""

from argparse import SUPPRESS, ArgumentParser, Namespace

from emlpc.cli.options import add_source_flags
from emlpc.system.extras import require_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help=SUPPRESS)  # some editors always pass it
    add_source_flags(parser, model=False)


def run(args: Namespace) -> int:
    require_extra("pygls", "lsp")
    from emlpc.lsp.document import Settings
    from emlpc.lsp.server import serve

    serve(Settings(dict(args.defines), args.include))
    return 0
