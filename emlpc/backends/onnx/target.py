"""The ONNX target: one file, `model.onnx`, which computes in float32."""

from functools import partial

from emlpc.backends.onnx.printer import model_file
from emlpc.backends.target import Build, Package, Target
from emlpc.diagnostics import Code, Fault
from emlpc.lower.contractions import ONNX_RUNTIME
from emlpc.lower.costs import Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.program import Lowering
from emlpc.lower.regroup import fold_products, merge_products

LOWERING = Lowering(
    layout=Layout.batch_first,  # so weights are the right-hand factors, which runtimes pack only once
    tensor_passes=(partial(expand_couplings, machine=ONNX_RUNTIME), fold_products, merge_products),
)


def emit(build: Build) -> Package:
    if build.needs_float64:
        hint = "rescale the data and train again, or build for another `--target` and run it in float64"
        raise Fault(Code.NOT_FINITE, f"{build.needs_float64}, and an ONNX file computes in float32", hint)
    return Package({"model.onnx": model_file(build.program(LOWERING), build)})


TARGET = Target(LOWERING, emit, options=("named",), holds_weights=True)
