"""Which engine runs a model: native code, or JAX."""

import logging
import os
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from math import prod
from typing import Literal, TypeAlias, TypeVar

from emlpc.diagnostics import Code, Fault
from emlpc.ir import blocks
from emlpc.ir.bases import Dense, Orbits, Stencil
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.sets import Edges
from emlpc.native.compiled import runtime
from emlpc.native.toolchain import AT_ONCE, BuildFailed, Unit, library, require_room, required_compiler

Engine: TypeAlias = Literal["jax", "native"]

ENGINES = ("auto", "jax", "native")
T = TypeVar("T")

_MOST_MATRIX = 2**19  # numbers of one product's matrix; XLA's kernel cuts larger ones to fit the cache
_MOST_KERNEL = 2**14  # likewise, of a convolution
_MOST_WINDOW = 32  # cells; the JAX target takes wider windows by FFT
_BUILD_BYTES = 2**23  # of temporary files, which is enough for a large model


def chosen_engine(engine: str, native_is_faster: bool) -> Engine:
    """`auto` is native where that is faster, on one CPU device with a C compiler."""
    if engine not in ENGINES:
        raise Fault(Code.TRAINING, f"there is no engine {engine!r}", "choose `auto`, `jax` or `native`")
    if engine == "native":
        required_compiler()
        return "native"
    if engine == "jax" or not native_is_faster or not _has_one_cpu_device():
        return "jax"
    return "native" if _can_build(*map(os.environ.get, ["CC", "PATH", "TMPDIR"])) else "jax"


def or_with_jax(work: Callable[[Engine], T], chosen: Engine, asked: str) -> T:
    """Return `work(chosen)`. Under `auto`, JAX does the work if this model's code cannot be built."""
    try:
        return work(chosen)
    except BuildFailed as fault:
        if asked != "auto" or chosen != "native":
            raise
        _say_why(fault)
    return work("jax")


@lru_cache(maxsize=16)
def predicts_faster_natively(graph: BlockGraph) -> bool:
    """XLA keeps attention, all but small convolutions, and large products unless there are edges to fuse.

    `benchmarks/engines.py` times both.
    """
    has_edges = any(isinstance(one, Edges) for one in graph.sets.values())
    for block in graph.blocks:
        if isinstance(block.op, blocks.Windows | blocks.Attend):
            return False
        if not isinstance(block.op, blocks.Linear):
            continue
        sizes = [_matrix_size(term, x, block) for term, x in zip(block.op.terms, block.inputs, strict=True)]
        windows = [prod(f.window) for term in block.op.terms for f in term.basis if isinstance(f, Stencil)]
        if windows and (max(windows) > _MOST_WINDOW or sum(sizes) > _MOST_KERNEL):
            return False
        if sum(sizes) > _MOST_MATRIX and not has_edges:
            return False
    return True


def _matrix_size(term: blocks.Term, x: Block, y: Block) -> int:
    """The numbers by which a term multiplies, once its weights are expanded."""
    size = x.shape.copies * y.shape.copies if isinstance(term.mixing, blocks.Slot) else 0
    for factor in term.basis:
        match factor.kernel if isinstance(factor, Stencil) else factor:
            case Orbits(index=index):
                size *= index.size
            case Dense(elements=elements):
                size *= prod(elements.shape[1:])
            case _:
                size *= factor.dimension
    return size


def trains_faster_natively(graph: BlockGraph) -> bool:
    """XLA keeps the models with convolutions."""
    return not has_convolution(graph)


def has_convolution(graph: BlockGraph) -> bool:
    if any(isinstance(block.op, blocks.Windows) for block in graph.blocks):
        return True
    linears = (block.op for block in graph.blocks if isinstance(block.op, blocks.Linear))
    return any(isinstance(factor, Stencil) for op in linears for term in op.terms for factor in term.basis)


@cache
def _can_build(*environment: str | None) -> bool:
    """Whether the code that every model needs builds and loads. If not, the reason is logged once."""
    try:
        require_room(_BUILD_BYTES)
        library([Unit(runtime(4), AT_ONCE)])
    except BuildFailed as fault:
        _say_why(fault)
        return False
    return True


def _say_why(fault: BuildFailed) -> None:
    problem = fault.diagnostics[0].message
    logging.getLogger("emlpc").warning("%s; so JAX is used, where native code would be faster", problem)


def _has_one_cpu_device() -> bool:
    """JAX is slow to import, so it is asked only if it is loaded already, or could have other devices."""
    if "jax" not in sys.modules and not _may_have_other_devices():
        return True
    devices = import_module("jax").devices()
    return len(devices) == 1 and devices[0].platform == "cpu"


def _may_have_other_devices() -> bool:
    if "device_count" in os.environ.get("XLA_FLAGS", "") or "JAX_NUM_CPU_DEVICES" in os.environ:
        return True
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    return "PJRT_NAMES_AND_LIBRARY_PATHS" in os.environ or _has_plugins()


@cache
def _has_plugins() -> bool:
    return bool(find_spec("jax_plugins") or find_spec("libtpu") or entry_points(group="jax_plugins"))
