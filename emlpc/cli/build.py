"""`emlpc build`: a package for one target."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from emlpc import pipeline
from emlpc.backends.package import package_name
from emlpc.cli.options import add_json_flag, add_source_flags, print_json
from emlpc.cli.outputs import add_outputs_flag, chosen_outputs
from emlpc.cli.reading import read_model
from emlpc.system.folders import write_package


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .emlp file, or a checkpoint")
    parser.add_argument("-o", dest="output", metavar="DIR", type=Path, help="default: build/<model's name>")
    parser.add_argument("--target", choices=pipeline.TARGETS, default="jax", help="default: jax")
    parser.add_argument("--named", action="store_true", help="ONNX: name each input and output, not x and y")
    parser.add_argument("--timings", action="store_true", help="say how long each stage took")
    add_outputs_flag(parser)
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    if args.named and args.target != "onnx":
        args.parser.error("--named is for --target onnx; the other targets take a dict as it is")
    options = {"named": True} if args.named else {}
    with pipeline.timed() as seconds:
        model, trained = read_model(args)
        model = chosen_outputs(model, args)
        folder = args.output or Path("build", package_name(model.name))
        files = pipeline.emit(model.network.graph, args.target, model.network.scalers, trained, **options)
    if args.timings:
        print(*(f"{stage}: {time:.3f} s" for stage, time in seconds.items()), sep="\n", file=sys.stderr)
    write_package(folder, files)
    if args.target == "onnx" and trained is None:
        print(
            "note: model.onnx holds initial, untrained weights; build a checkpoint for trained ones",
            file=sys.stderr,
        )
    if args.json:
        print_json({"path": str(folder), "files": list(files), "trained": trained is not None})
    else:
        print(folder)
    return 0
