"""`emlpc import`: another program's trained model, as a checkpoint and its source."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from emlpc.cli.options import add_json_flag, add_source_flags, print_json, report
from emlpc.diagnostics import Code, Fault
from emlpc.system.files import atomic_file


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a .nqx of Nequix, .pth of SevenNet or .model of MACE"
    )
    parser.add_argument(
        "-o",
        dest="output",
        metavar="NAME.safetensors",
        type=Path,
        help="default: FILE's name, in this folder",
    )
    parser.add_argument("--head", metavar="NAME", help="choose one of several heads")
    parser.add_argument("--dtype", choices=("float32", "float64"), help="to compute in; default: the file's")
    add_json_flag(parser)
    add_source_flags(parser, model=False)


def run(args: Namespace) -> int:
    output = args.output or Path(f"{args.file.stem}.safetensors")
    if output.suffix != ".safetensors":
        args.parser.error("-o must end in .safetensors")
    from emlpc.importers.importing import imported
    from emlpc.model import opened, to_checkpoint, working_dtype

    source = output.with_suffix(".emlp")
    model, weights = imported(args.file, source.name, args.head, args.dtype)
    model, weights = opened(to_checkpoint(model, weights), dict(args.defines))
    report(model.warnings)
    text = model.network.origin.source.text
    if args.file.resolve() in (output.resolve(), source.resolve()):
        raise Fault(
            Code.UNWRITABLE_OUTPUT, f"cannot write over `{args.file}`", "choose another name with `-o`"
        )
    with atomic_file(source) as staged:
        if source.exists() and not _is_imported(source, text):
            message = f"cannot write `{source}`: it is there already, and is not what this import writes"
            raise Fault(Code.UNWRITABLE_OUTPUT, message, "move it away, or choose another name with `-o`")
        staged.write_text(text, "utf-8")
        model.save(output, weights)
    elements, dtype = model.network.graph.inputs["species"].labels or (), working_dtype(weights)
    count = sum(x.size for x in weights.values())
    if args.json:
        facts = {"model": model.name, "elements": elements, "weights": count, "dtype": dtype}
        print_json({"path": str(output), "source": str(source), **facts})
        return 0
    print(f"{model.name}: {len(elements)} elements, {count:,} weights in {dtype}", file=sys.stderr)
    if dtype == "float64" and not args.dtype:
        print("note: with `--dtype float32` it runs several times as fast", file=sys.stderr)
    print(output, source, sep="\n")
    return 0


def _is_imported(source: Path, text: str) -> bool:
    """Whether the file is this text, or an earlier import's, by its heading and the checkpoint beside it."""
    from emlpc.diagnostics import CompileError
    from emlpc.model import load

    present = source.read_bytes()
    if present == text.encode():
        return True
    try:
        stored = load(source.with_suffix(".safetensors"))[0].network.origin.source.text
    except CompileError:
        return False
    return present == stored.encode() and stored.splitlines()[1:2] == text.splitlines()[1:2]
