"""`emlpc predict`: run a checkpoint on data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from emlpc.backends.package import archive
from emlpc.checkpoint.file import is_checkpoint
from emlpc.cli.options import add_json_flag, add_source_flags, assignment, count, print_json, report
from emlpc.cli.reading import read_saved
from emlpc.diagnostics import Code, Fault
from emlpc.model import from_checkpoint
from emlpc.system.files import atomic_file
from emlpc.training.data import TABLES, count_rows
from emlpc.training.table_output import write_table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="CKPT", help="a checkpoint")
    parser.add_argument("data", metavar="DATA", help="an .npz or .csv file with the inputs")
    parser.add_argument("-o", dest="output", metavar="OUT", type=Path, required=True, help=".npz or .csv")
    add_columns_flag(parser)
    parser.add_argument(
        "--steps", metavar="N", type=count, help="roll out a model that was trained with --ode"
    )
    add_json_flag(parser)
    add_source_flags(parser)


def add_columns_flag(parser: ArgumentParser) -> None:
    text = "the columns, or arrays, that hold an input or output"
    parser.add_argument("--columns", metavar="NAME=A,B,...", type=assignment, action="append", help=text)


def chosen_columns(args: Namespace) -> dict[str, list[str]]:
    return {name: [column.strip() for column in text.split(",")] for name, text in args.columns or ()}


def run(args: Namespace) -> int:
    suffix = args.output.suffix.lower()
    if suffix not in (".npz", *TABLES):
        args.parser.error("OUT must end in .npz or .csv")
    if args.output.resolve() == Path(args.data).resolve():
        args.parser.error("OUT would replace DATA")
    if args.file.endswith(".emlp") and not is_checkpoint(args.file):
        hint = f"`emlpc train {args.file} DATA -o CKPT` writes a checkpoint"
        raise Fault(Code.CHECKPOINT, f"`{args.file}` is a source file, and holds no weights", hint)
    saved, columns = read_saved(args), chosen_columns(args)
    model = from_checkpoint(saved, dict(args.defines))
    report(model.warnings)
    from emlpc.training.prediction import predict  # JAX is imported only for a checkpoint that loads

    found = predict(model, saved.weights, args.data, columns=columns, steps=args.steps)
    with atomic_file(args.output) as temporary:
        if suffix == ".npz":
            temporary.write_bytes(archive(found))
        else:
            named = {
                k: names for k, names in columns.items() if k in found and len(names) == found[k].shape[-1]
            }
            write_table(
                temporary,
                found,
                named,
                model.network.time_step if found.keys() == model.inputs.keys() else None,
            )
    if args.json:
        print_json({"path": str(args.output), "rows": count_rows(found), "arrays": list(found)})
    else:
        print(args.output)
    return 0
