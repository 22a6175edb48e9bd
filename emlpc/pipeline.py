"""The way through the compiler.

text → syntax tree → typed graph → block graph → tensor program → JAX | PyTorch | ONNX
       `parse`       `elaborate`   `analyse`     `lower`          `emit`
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import CompileError, Diagnostic, Source
from emlpc.elaborate import elaborate_all
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.typed import TypedGraph
from emlpc.passes.freeze import freeze
from emlpc.passes.prune import prune
from emlpc.passes.reach import Reach
from emlpc.passes.split import split
from emlpc.passes.warn import warnings
from emlpc.solve import spans_only

TARGETS = ("jax", "torch", "onnx")


@dataclass(frozen=True)
class Analysis:
    """A model's blocks, with and without the dead ones, and its warnings."""

    unpruned: BlockGraph
    blocks: BlockGraph
    warnings: tuple[Diagnostic, ...]


def analyse(typed: TypedGraph) -> Analysis:
    whole = split(typed)
    live, reach = prune(Reach(whole.graph, typed.group.tolerance))
    return Analysis(whole.graph, freeze(live, whole.fans), tuple(warnings(typed, reach)))


def emit(
    graph: BlockGraph,
    target: str = "jax",
    scalers: Mapping[str, Scaler] | None = None,
    trained: Mapping[str, Array] | None = None,
) -> dict[str, bytes]:
    """The files of a target's package. Each target's printer has `COSTS` and `emit`."""
    from emlpc.lower.program import lower  # `check` stops short of this

    printer = import_module(f"emlpc.backends.{target}_printer")
    return printer.emit(lower(graph, scalers, printer.COSTS), trained)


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
