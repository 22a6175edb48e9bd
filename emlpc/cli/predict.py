"""`emlpc predict`: run a checkpoint, or a committee of them, on data."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from emlpc.checkpoint.file import is_checkpoint
from emlpc.cli.data_flags import add_data_flags, chosen_columns
from emlpc.cli.options import add_json_flag, add_source_flags, count, print_json, report
from emlpc.cli.outputs import add_outputs_flag, chosen_outputs
from emlpc.cli.reading import read_saved
from emlpc.data.formats import format_of
from emlpc.data.formats.results import Results, unwritable
from emlpc.data.reading import Reading
from emlpc.diagnostics import Code, Fault
from emlpc.inference.committee import Committee
from emlpc.inference.prediction import committee_results, read_inputs, rollout_steps
from emlpc.model import opened
from emlpc.native.choice import ENGINES
from emlpc.system.files import atomic_file


def configure(parser: ArgumentParser) -> None:
    text = "a checkpoint; several give their mean, and their spread as NAME_std"
    parser.add_argument("files", metavar="CKPT", nargs="+", help=text)
    parser.add_argument("data", metavar="DATA", help="the inputs: .npz or .csv; with sets, also .xyz")
    parser.add_argument("-o", dest="output", metavar="OUT", type=Path, required=True, help="likewise")
    add_data_flags(parser, training=False)
    add_outputs_flag(parser)
    parser.add_argument(
        "--steps", metavar="N", type=count, help="roll out a model that was trained with --ode"
    )
    text = "what runs the model; `auto` is native code where that is faster"
    parser.add_argument("--engine", choices=ENGINES, default="auto", help=text)
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    is_xyz = not {".xyz", ".extxyz"}.isdisjoint(map(str.lower, args.output.suffixes))
    writer, structures = format_of(args.output), getattr(format_of(Path(args.data)), "structures", None)
    if not hasattr(writer, "write"):
        raise unwritable(f"cannot write `{args.output}`: this kind of file is only read")
    if not (structures or is_xyz) and hasattr(writer, "structures"):
        args.parser.error("OUT must end in .npz or .csv, or for structures in .xyz")
    if args.output.resolve() == Path(args.data).resolve():
        args.parser.error("OUT would replace DATA")
    members, left_out = [], set[str]()
    for path in args.files:
        if path.endswith(".emlp") and not is_checkpoint(path):
            hint = f"`emlpc train {path} DATA -o CKPT` writes a checkpoint"
            raise Fault(Code.CHECKPOINT, f"`{path}` is a source file, and holds no weights", hint)
        whole, weights = opened(read_saved(path, args), dict(args.defines))
        report(whole.warnings)
        members.append((chosen_outputs(whole, args), weights))
        left_out.update(whole.outputs)
    committee = Committee.of(members if len(members) > 1 else members[0])
    left_out -= committee.model.outputs.keys()
    columns = {name: keys for name, keys in chosen_columns(args).items() if name not in left_out}
    scale = {key: factor for key, factor in args.scale if key not in left_out}
    reading = Reading(columns, args.sample, scale=scale, types=args.types)
    datasets = read_inputs(committee, args.data, reading, args.steps)

    data = datasets[0]
    found = Results(
        data.interface._replace(outputs=committee.ports()),
        data.whole,
        data.whole,
        columns,
        structures and partial(structures, Path(args.data), data.wanted.request()),
        sample_column=args.sample or "sample",
        time_step=committee.model.network.time_step if rollout_steps(data, args.steps) else None,
    )
    if hasattr(writer, "check"):  # before the outputs are computed
        writer.check(args.output, found)
    found = replace(found, outputs=committee_results(committee, datasets, args.engine, args.steps))
    with atomic_file(args.output) as temporary:
        writer.write(temporary, found)
    if args.json:
        kind, arrays = ("samples", found.outputs) if data.interface.sets else ("rows", found.named())
        print_json({"path": str(args.output), kind: data.size, "arrays": list(arrays.columns)})
    else:
        print(args.output)
    return 0
