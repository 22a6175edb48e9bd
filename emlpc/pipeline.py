"""The way through the compiler.

text → typed graph → block graph → tensor program → JAX | PyTorch | ONNX | C
       `typed_graph` `analyse`     `tensor_program` `emit`

`build` runs them all. Inside `with timed() as seconds`, each stage adds its time to that dict.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import CompileError, Diagnostic, Source
from emlpc.elaborate import elaborate, elaborate_all
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.typed import TypedGraph
from emlpc.passes.freeze import freeze
from emlpc.passes.prune import prune
from emlpc.passes.reach import Reach
from emlpc.passes.split import split
from emlpc.passes.warn import warnings
from emlpc.solve import spans_only

if TYPE_CHECKING:
    from emlpc.backends.c.standalone import Library
    from emlpc.ir.program import Program

TARGETS = ("jax", "torch", "onnx", "c", "lammps")
C_TARGETS = ("c", "lammps")

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@dataclass(frozen=True)
class Analysis:
    """A model's blocks, with and without the dead ones, and its warnings."""

    unpruned: BlockGraph
    blocks: BlockGraph
    warnings: tuple[Diagnostic, ...]


def build(
    source: Source, target: str = "jax", defines: Mapping[str, object] | None = None
) -> dict[str, bytes]:
    """A whole compile: the files of a package, with initial weights."""
    return emit(analyse(typed_graph(source, defines=defines or {})).blocks, target)


def typed_graph(
    source: Source, *, model: str | None = None, defines: Mapping[str, object], include: Sequence[Path] = ()
) -> TypedGraph:
    with _stage("parse and type-check"):
        return elaborate(source, model=model, defines=defines, include=include)


def analyse(typed: TypedGraph) -> Analysis:
    with _stage("solve and split"):
        whole = split(typed)
    with _stage("prune"):
        live, reach = prune(Reach(whole.graph, typed.group.tolerance))
        frozen = freeze(live, whole.fans)
    with _stage("warn"):
        return Analysis(whole.graph, frozen, tuple(warnings(typed, reach)))


def tensor_program(
    graph: BlockGraph, target: str = "jax", scalers: Mapping[str, Scaler] | None = None
) -> "Program":
    from emlpc.lower.program import lower  # `check` stops short of this

    with _stage("lower"):
        return lower(graph, scalers, _printer(target).COSTS)


def emit(
    graph: BlockGraph,
    target: str = "jax",
    scalers: Mapping[str, Scaler] | None = None,
    trained: Mapping[str, Array] | None = None,
    **options: bool,
) -> dict[str, bytes]:
    """The files of a target's package. `options` are the target's own, such as ONNX's `named`."""
    if target in C_TARGETS:
        return c_library(graph, target, scalers, trained).files
    program = tensor_program(graph, target, scalers)
    more = {"for_gpu": gpu_program(program, scalers)} if target == "jax" else {}
    with _stage("print"):
        return _printer(target).emit(program, trained, **options, **more)


def c_library(
    graph: BlockGraph,
    target: str = "c",
    scalers: Mapping[str, Scaler] | None = None,
    trained: Mapping[str, Array] | None = None,
    name: str = "model",
    dtype: str = "float32",
) -> "Library":
    """The files of one of `C_TARGETS`, and the memory that they need. Each lowers the graph for itself."""
    module = "c.standalone" if target == "c" else "lammps.potential"
    with _stage("lower and print"):
        return import_module(f"emlpc.backends.{module}").library(graph, scalers, trained, name, dtype)


def gpu_program(program: "Program", scalers: Mapping[str, Scaler] | None = None) -> "Program":
    """The JAX package's second program: the same blocks, already narrowed, lowered by a GPU's costs."""
    from emlpc.lower.program import lower

    with _stage("lower for GPUs"):
        return lower(program.graph, scalers, replace(_printer("jax").GPU_COSTS, narrow=False))


def jax_package(graph: BlockGraph, scalers: Mapping[str, Scaler] | None = None) -> ModuleType:
    """The JAX package, imported from memory. Its form for GPUs is compiled only if it is ever needed."""
    from emlpc.backends.loader import add_gpu_form, import_package

    printer, program = _printer("jax"), tensor_program(graph, "jax", scalers)
    package = import_package(printer.emit(program))
    add_gpu_form(package, lambda: printer.emit(gpu_program(program, scalers)))
    return package


def _printer(target: str) -> ModuleType:
    """Each has `COSTS` and `emit`."""
    return import_module(f"emlpc.backends.{target}.printer")


def check(
    source: Source,
    *,
    model: str | None = None,
    defines: Mapping[str, object] | None = None,
    include: Sequence[Path] = (),
) -> list[Diagnostic]:
    """Every error and warning of a file, for all its models unless one is named."""
    graphs, found = elaborate_all(source, model=model, defines=defines or {}, include=include)
    return [*found, *(diagnostic for typed in graphs for diagnostic in findings(typed))]


def findings(typed: TypedGraph) -> tuple[Diagnostic, ...]:
    """The errors or warnings of a model that type-checks."""
    try:
        with spans_only():
            return analyse(typed).warnings
    except CompileError as error:
        return error.diagnostics


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """The seconds that each stage takes within the block."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def _stage(name: str) -> Iterator[None]:
    start = perf_counter()
    yield
    if (seconds := _seconds.get()) is not None:
        seconds[name] = seconds.get(name, 0.0) + perf_counter() - start
