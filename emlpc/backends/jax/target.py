"""The JAX target: a package that imports only jax and numpy, with forms for CPUs and for GPUs."""

from dataclasses import replace
from functools import partial
from math import inf

from emlpc.backends.jax.printer import files
from emlpc.backends.target import Build, Package, Target
from emlpc.ir.polynomials import Polynomial
from emlpc.ir.program import Program
from emlpc.lower.contractions import XLA_GPU
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.messages import padded_rows, sums_in_tiles
from emlpc.lower.packing.fusing import fused_layers
from emlpc.lower.packing.layers import packed_layers
from emlpc.lower.packing.regions import regions
from emlpc.lower.program import Lowering
from emlpc.lower.regroup import fold_products
from emlpc.lower.windows import volumes_by_planes

CPU = Lowering(
    rows=padded_rows,
    rules=(sums_in_tiles,),
    tensor_passes=(expand_couplings, fold_products, volumes_by_planes),
)

# An H100 does about 25 million multiply-adds in float32 in a microsecond. It takes nearly 2 µs for the
# smallest kernel, and moves a number to or from memory in the time of 30 multiply-adds.
GPU = Lowering(
    Costs(batch=512, element=30, operation=4.5e7),
    rows=padded_rows,
    rules=(partial(sums_in_tiles, joined=True),),
    walk=packed_layers,
    tensor_passes=(partial(expand_couplings, machine=XLA_GPU),),
)

# The same, where the card has cuEquivariance's kernels. They read whole rows, and need no tiles.
FUSED = replace(GPU, costs=replace(GPU.costs, tiled_from=inf), layout=Layout.batch_first, walk=fused_layers)


def emit(build: Build) -> Package:
    program = build.program(CPU)
    return Package(
        files(program, build, gpu=gpu_program(build, program), fused=fused_program(build, program))
    )


def gpu_program(build: Build, on_cpu: Program) -> Program:
    """The form for GPUs. Both forms have the same graph passes, so this starts from the other's graph."""
    return replace(build, graph=on_cpu.graph).program(replace(GPU, graph_passes=()))


def fused_program(build: Build, on_cpu: Program) -> Program | None:
    """The fused form, if the model has anything for the kernels."""
    if not regions(on_cpu.graph, Layout.batch_first(on_cpu.graph, FUSED.costs)):
        return None
    program = replace(build, graph=on_cpu.graph).program(replace(FUSED, graph_passes=()))
    return program if any(isinstance(s.tensor.op, Polynomial) for s in program.statements) else None


TARGET = Target(CPU, emit)
