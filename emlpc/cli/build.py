"""`emlpc build`: a package for one target."""

import sys
from argparse import ArgumentParser, Namespace
from os.path import abspath
from pathlib import Path

from emlpc import pipeline
from emlpc.backends.package import package_name
from emlpc.cli.options import add_json_flag, add_source_flags, print_json
from emlpc.cli.outputs import add_outputs_flag, chosen_outputs
from emlpc.cli.reading import read_model
from emlpc.system.folders import write_package
from emlpc.system.timing import timed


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
    target = pipeline.target_named(args.target)
    options = {option: value for option in ("named", "dtype") if (value := getattr(args, option))}
    for option in sorted(options.keys() - target.options):
        takers = (name for name in pipeline.TARGETS if option in pipeline.target_named(name).options)
        args.parser.error(f"--{option} is for {' and '.join(f'--target {name}' for name in takers)}")
    with timed() as seconds:
        model, trained = read_model(args)
        model = chosen_outputs(model, args)
        folder = args.output or Path("build", package_name(model.name))
        network, name = model.network, Path(abspath(folder)).name
        built = pipeline.package(network.graph, args.target, network.scalers, trained, name=name, **options)
    files, memory = built.files, built.memory
    if args.timings:
        print(*(f"{stage}: {time:.3f} s" for stage, time in seconds.items()), sep="\n", file=sys.stderr)
    write_package(folder, files, target.made_by_user)
    if trained is None and target.holds_weights:
        note = f"{next(iter(files))} holds initial, untrained weights; build a checkpoint for trained ones"
        print(f"note: {note}", file=sys.stderr)
    if args.json:
        print_json({"path": str(folder), "files": list(files), "trained": trained is not None, **memory})
        return 0
    if memory:
        print(_about_memory(**memory), file=sys.stderr)
    print(folder)
    return 0


def _about_memory(constant_bytes: int | None, workspace_bytes: int | None) -> str:
    ram = (
        "that grows with the batch" if workspace_bytes is None else f"of {workspace_bytes:,} bytes for a row"
    )
    return (
        f"flash: {constant_bytes:,} bytes of weights and constants, beside the code\nRAM: a workspace {ram}"
    )
