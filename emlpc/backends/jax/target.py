"""The JAX target: a package that imports only jax and numpy, with a form for CPUs and one for GPUs."""

from dataclasses import replace
from functools import partial

from emlpc.backends.jax.printer import files
from emlpc.backends.target import Build, Package, Target
from emlpc.ir.program import Program
from emlpc.lower.contractions import XLA_GPU
from emlpc.lower.costs import Costs
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.messages import padded_rows, sums_in_tiles
from emlpc.lower.packing.layers import packed_layers
from emlpc.lower.program import Lowering
from emlpc.lower.regroup import fold_products

CPU = Lowering(rows=padded_rows, rules=(sums_in_tiles,), tensor_passes=(expand_couplings, fold_products))

# An H100 does about 25 million multiply-adds in float32 in a microsecond. It takes nearly 2 µs for the
# smallest kernel, and moves a number to or from memory in the time of 30 multiply-adds.
GPU = Lowering(
    Costs(batch=512, element=30, operation=4.5e7),
    rows=padded_rows,
    rules=(partial(sums_in_tiles, joined=True),),
    walk=packed_layers,
    tensor_passes=(partial(expand_couplings, machine=XLA_GPU),),
)


def emit(build: Build) -> Package:
    program = build.program(CPU)
    return Package(files(program, build, second=gpu_program(build, program)))


def gpu_program(build: Build, on_cpu: Program) -> Program:
    """The form for GPUs. Both forms have the same graph passes, so this starts from the other's graph."""
    return replace(build, graph=on_cpu.graph).program(replace(GPU, graph_passes=()))


TARGET = Target(CPU, emit)
