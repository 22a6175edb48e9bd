"""`emlpc build`: a package for one target."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from os.path import abspath
from pathlib import Path

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.backends.package import package_name
from emlpc.cli.options import add_json_flag, add_source_flags, print_json
from emlpc.cli.outputs import add_outputs_flag, chosen_outputs
from emlpc.cli.reading import read_model
from emlpc.model import Model
from emlpc.system.folders import write_package

_KIM_LIBRARY = "libkim-api-portable-model.so"  # which the Makefile of the LAMMPS target makes


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .emlp file, or a checkpoint")
    parser.add_argument("-o", dest="output", metavar="DIR", type=Path, help="default: build/<model's name>")
    parser.add_argument("--target", choices=pipeline.TARGETS, default="jax", help="default: jax")
    parser.add_argument("--named", action="store_true", help="ONNX: name each input and output, not x and y")
    parser.add_argument("--dtype", choices=("float32", "float64"), help="C and LAMMPS; default: float32")
    parser.add_argument("--timings", action="store_true", help="say how long each stage took")
    add_outputs_flag(parser)
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    if args.named and args.target != "onnx":
        args.parser.error("--named is for --target onnx; the other targets take a dict as it is")
    if args.dtype and args.target not in pipeline.C_TARGETS:
        args.parser.error("--dtype is for --target c and --target lammps")
    with pipeline.timed() as seconds:
        model, trained = read_model(args)
        model = chosen_outputs(model, args)
        folder = args.output or Path("build", package_name(model.name))
        files, memory = _built(model, trained, folder, args)
    if args.timings:
        print(*(f"{stage}: {time:.3f} s" for stage, time in seconds.items()), sep="\n", file=sys.stderr)
    write_package(folder, files, [_KIM_LIBRARY] if args.target == "lammps" else [])
    if trained is None and args.target in ("onnx", *pipeline.C_TARGETS):
        note = f"{next(iter(files))} holds initial, untrained weights; build a checkpoint for trained ones"
        print(f"note: {note}", file=sys.stderr)
    if args.json:
        print_json({"path": str(folder), "files": list(files), "trained": trained is not None, **memory})
        return 0
    if memory:
        print(_about_memory(**memory), file=sys.stderr)
    print(folder)
    return 0


def _built(
    model: Model, trained: Mapping[str, Array] | None, folder: Path, args: Namespace
) -> tuple[dict[str, bytes], dict[str, int | None]]:
    """The files; and for the C target, the memory that they need."""
    graph, scalers = model.network.graph, model.network.scalers
    if args.target not in pipeline.C_TARGETS:
        options = {"named": True} if args.named else {}
        return pipeline.emit(graph, args.target, scalers, trained, **options), {}
    name = Path(abspath(folder)).name
    built = pipeline.c_library(graph, args.target, scalers, trained, name, args.dtype or "float32")
    memory = {"constant_bytes": built.constant_bytes, "workspace_bytes": built.workspace_bytes}
    return built.files, memory if args.target == "c" else {}


def _about_memory(constant_bytes: int | None, workspace_bytes: int | None) -> str:
    ram = (
        "that grows with the batch" if workspace_bytes is None else f"of {workspace_bytes:,} bytes for a row"
    )
    return (
        f"flash: {constant_bytes:,} bytes of weights and constants, beside the code\nRAM: a workspace {ram}"
    )
