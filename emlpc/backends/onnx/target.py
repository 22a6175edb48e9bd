"""The ONNX target: one file, `model.onnx`, which computes in float32."""

from dataclasses import replace

from emlpc.backends.onnx.printer import model_file
from emlpc.backends.target import Build, Package, Target
from emlpc.diagnostics import Code, Fault
from emlpc.ir.blocks import BlockGraph
from emlpc.lower.contractions import ONNX_RUNTIME
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.eager.choices import eager_lowering
from emlpc.lower.messages import padded_rows, sums_in_tiles
from emlpc.lower.program import exact_rows
from emlpc.lower.regroup import merge_products
from emlpc.lower.sets import Rows


def _rows(graph: BlockGraph, layout: Layout, costs: Costs) -> Rows:
    """Edges lie in tiles where they would for JAX. The spare slots are the only padding."""
    padded = padded_rows(graph, layout, costs)
    return padded if padded.tiled else exact_rows(graph, layout, costs)


LOWERING = replace(eager_lowering(ONNX_RUNTIME, merge_products), rows=_rows, rules=(sums_in_tiles,))


def emit(build: Build) -> Package:
    if build.needs_float64:
        hint = "rescale the data and train again, or build for another `--target` and run it in float64"
        raise Fault(Code.NOT_FINITE, f"{build.needs_float64}, and an ONNX file computes in float32", hint)
    return Package({"model.onnx": model_file(build.program(LOWERING), build)})


TARGET = Target(LOWERING, emit, options=("named",), holds_weights=True)
