"""`emlpc predict`: run a checkpoint on data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from emlpc.backends.interface import interface_of
from emlpc.backends.package import archive
from emlpc.checkpoint.file import is_checkpoint
from emlpc.cli.options import (
    add_json_flag,
    add_source_flags,
    assignment,
    count,
    names,
    print_json,
    report,
)
from emlpc.cli.outputs import add_outputs_flag, chosen_outputs
from emlpc.cli.reading import read_saved
from emlpc.diagnostics import Code, Fault
from emlpc.model import Model, from_checkpoint
from emlpc.native.choice import ENGINES
from emlpc.system.files import atomic_file
from emlpc.training.data import TABLES, count_rows
from emlpc.training.fields import Arrays, Columns
from emlpc.training.prediction import predict, prediction_engine, run_samples
from emlpc.training.samples.dataset import has_sets, read_samples
from emlpc.training.samples.result_files import check_writable, write_results
from emlpc.training.table_output import with_label_names, write_table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="CKPT", help="a checkpoint")
    parser.add_argument("data", metavar="DATA", help="the inputs: .npz or .csv; with sets, also .xyz")
    parser.add_argument("-o", dest="output", metavar="OUT", type=Path, required=True, help="likewise")
    add_columns_flag(parser)
    add_sample_flag(parser)
    add_outputs_flag(parser)
    parser.add_argument(
        "--steps", metavar="N", type=count, help="roll out a model that was trained with --ode"
    )
    text = "what runs the model; `auto` is native code where that is faster"
    parser.add_argument("--engine", choices=ENGINES, default="auto", help=text)
    add_json_flag(parser)
    add_source_flags(parser)


def add_columns_flag(parser: ArgumentParser) -> None:
    text = "the columns, or arrays, that hold an input or output"
    parser.add_argument("--columns", metavar="NAME=A,B,...", type=assignment, action="append", help=text)


def add_sample_flag(parser: ArgumentParser) -> None:
    text = "in a CSV file with a row for each element, the column that names its sample"
    parser.add_argument("--sample", metavar="COLUMN", help=text)


def chosen_columns(args: Namespace) -> dict[str, list[str]]:
    return {name: names(text) for name, text in args.columns or ()}


def run(args: Namespace) -> int:
    is_xyz = not {".xyz", ".extxyz"}.isdisjoint(map(str.lower, args.output.suffixes))
    if _holds_arrays(Path(args.data)) and not (_holds_arrays(args.output) or is_xyz):
        args.parser.error("OUT must end in .npz or .csv, or for structures in .xyz")
    if args.output.resolve() == Path(args.data).resolve():
        args.parser.error("OUT would replace DATA")
    if args.file.endswith(".emlp") and not is_checkpoint(args.file):
        hint = f"`emlpc train {args.file} DATA -o CKPT` writes a checkpoint"
        raise Fault(Code.CHECKPOINT, f"`{args.file}` is a source file, and holds no weights", hint)
    saved = read_saved(args)
    whole = from_checkpoint(saved, dict(args.defines))
    report(whole.warnings)
    model = chosen_outputs(whole, args)
    left_out = whole.outputs.keys() - model.outputs.keys()
    columns = {name: keys for name, keys in chosen_columns(args).items() if name not in left_out}

    write = _predict_samples if has_sets(model) and not args.steps else _predict_rows
    summary = write(args, model, saved.weights, columns)
    if args.json:
        print_json({"path": str(args.output), **summary})
    else:
        print(args.output)
    return 0


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npz", *TABLES)


def _predict_rows(args: Namespace, model: Model, weights: Arrays, columns: Columns) -> dict[str, object]:
    if not _holds_arrays(args.output) and not has_sets(model):
        args.parser.error("OUT must end in .npz or .csv")
    found = predict(
        model, weights, args.data, columns=columns, steps=args.steps, sample=args.sample, engine=args.engine
    )
    is_rollout = found.keys() == model.inputs.keys()
    found = with_label_names(found, interface_of(model.network.graph).outputs)
    with atomic_file(args.output) as temporary:
        if args.output.suffix.lower() == ".npz":
            temporary.write_bytes(archive(found))
        else:
            write_table(temporary, found, columns, model.network.time_step if is_rollout else None)
    return {"rows": count_rows(found), "arrays": list(found)}


def _predict_samples(args: Namespace, model: Model, weights: Arrays, columns: Columns) -> dict[str, object]:
    interface = interface_of(model.network.graph)
    dataset = read_samples(args.data, model, columns, sample_column=args.sample, outputs=False)
    check_writable(args.output, interface, dataset, columns)
    results = run_samples(model, weights, dataset, prediction_engine(model, args.engine))
    with atomic_file(args.output) as temporary:
        write_results(temporary, interface, dataset, results, columns, args.sample or "sample")
    return {"samples": len(results), "arrays": list(results[0])}
