"""`emlpc explain`: what the compiler made of a model."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from pprint import pformat

from rich import box
from rich.console import Console
from rich.table import Table

from emlpc import pipeline
from emlpc.cli.options import add_json_flag, add_source_flags, print_json, report
from emlpc.cli.reading import read_typed
from emlpc.diagnostics.render import visible
from emlpc.explain import dumps
from emlpc.explain.summary import Summary, summarise
from emlpc.ir.typed import TypedGraph
from emlpc.syntax import parse
from emlpc.system.files import atomic_file

_STAGES = ("tree", "typed", "split", "blocks", "tensors")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .emlp file, or a checkpoint")
    parser.add_argument("--dump", choices=_STAGES, help="print one stage instead; the format is not stable")
    parser.add_argument("--graph", metavar="G.svg", type=Path, help="draw the layers too")
    parser.add_argument("--unfold", action="store_true", help="show the layers inside each `layer` too")
    add_json_flag(parser)
    add_source_flags(parser)


def run(args: Namespace) -> int:
    if args.graph and args.graph.suffix.lower() != ".svg":
        args.parser.error("--graph writes SVG, so its file must end in .svg")
    if args.dump and (args.json or args.graph):
        args.parser.error("--dump goes with neither --json nor --graph")
    typed = read_typed(args)
    if args.dump:
        print(*_dump(typed, args.dump), sep="\n")
        return 0
    analysis = pipeline.analyse(typed)
    report(analysis.warnings)
    program = pipeline.tensor_program(analysis.blocks)
    summary = summarise(typed, analysis, program, args.unfold)
    if args.graph:
        from emlpc.explain.picture import svg  # networkx is slow to import

        with atomic_file(args.graph) as path:
            path.write_bytes(svg(typed, summary, args.unfold))
    if args.json:
        print_json(asdict(summarise(typed, analysis, program, unfold=True)))
    else:
        _print(summary)
    return 0


def _dump(typed: TypedGraph, stage: str) -> Iterable[str]:
    if stage == "tree":
        return [pformat(parse(typed.origin.source), width=110)]
    if stage == "typed":
        return dumps.typed_lines(typed)
    analysis = pipeline.analyse(typed)
    if stage == "tensors":
        return dumps.tensor_lines(pipeline.tensor_program(analysis.blocks))
    return dumps.block_lines(analysis.unpruned if stage == "split" else analysis.blocks)


def _work(flops: int, flops_per: Mapping[str, int]) -> list[str]:
    on_elements = [f"{count:,} per {rows}" for rows, count in flops_per.items()]
    return [f"{flops:,}", *on_elements] if flops else on_elements


def _print(summary: Summary) -> None:
    """Names are escaped before the tables are laid out, so that their columns stay aligned."""
    width = None if sys.stdout.isatty() else 240
    console = Console(markup=False, emoji=False, highlight=False, color_system=None, width=width)
    ports = Table("", "slice", "name", "rep", box=None, pad_edge=False)
    for side, array, slices in ("input", "x", summary.inputs), ("output", "y", summary.outputs):
        for part in slices:
            place = f"{array}[{part.start}:{part.stop}]" if summary.flat else ""
            ports.add_row(side, place, part.name, visible(part.rep))
    for name, rep in summary.losses.items():
        ports.add_row("loss", "", name, visible(rep))
    layers = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in "layer", "rep", "blocks", "weights", "dense", "FLOPs", "lowering":
        number = title in ("weights", "dense", "FLOPs")
        layers.add_column(title, justify="right" if number else "left", no_wrap=number, overflow="fold")
    for row in summary.layers:
        if row.op == "windows":  # the first half of a `convolve`, which has a row of its own
            continue
        blocks = " ".join(row.blocks) + "".join(f"\ndropped: {visible(rep)}" for rep in row.dropped)
        numbers = (f"{n:,}" if n else "" for n in (row.weights, row.dense))
        flops = "\n".join(_work(row.flops, row.flops_per))
        layers.add_row(row.name, visible(row.rep), blocks.strip(), *numbers, flops, ", ".join(row.lowering))
    with console.capture() as captured:
        console.print(f"{summary.model} over {visible(summary.group)}")
        if summary.subgroup:
            exact = f"{visible(summary.subgroup)}, the elements that map its lattices to themselves"
            console.print(f"Proved under {exact}; approximate under the others.")
        console.print("", ports, "", layers, "", sep="\n")
        elements = "".join(f", {work}" for work in _work(0, summary.flops_per))
        console.print(f"{summary.weights:,} weights; {summary.flops:,} FLOPs a sample{elements}, forwards.")
        console.print("A block is copies × sites × fibre. A dropped one is always zero, or is never read.")
        if any(row.op == "layer" for row in summary.layers):
            console.print("Each call of a `layer` is one row; `--unfold` shows what is inside.")
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
