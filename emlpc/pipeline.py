"""The way through the compiler.

text → typed graph → block graph → tensor program → JAX | PyTorch | ONNX | C | LAMMPS
       `typed_graph` `analyse`     `tensor_program` `package`

`build` runs them all. The last two stages are a target's own: see `backends/target.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import CompileError, Diagnostic, Source
from emlpc.elaborate import elaborate, elaborate_all
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler
from emlpc.ir.typed import TypedGraph
from emlpc.passes.freeze import freeze
from emlpc.passes.losses import apart_from_ports, without_losses
from emlpc.passes.prune import prune
from emlpc.passes.reach import Reach
from emlpc.passes.split import split
from emlpc.passes.warn import warnings
from emlpc.solve import spans_only
from emlpc.system.timing import stage

if TYPE_CHECKING:
    from emlpc.backends.target import Package, Target
    from emlpc.ir.program import Program

TARGETS = ("jax", "torch", "onnx", "c", "lammps")


@dataclass(frozen=True)
class Analysis:
    """A model's blocks, with and without the dead ones, and its warnings."""

    unpruned: BlockGraph
    blocks: BlockGraph
    warnings: tuple[Diagnostic, ...]


def build(
    source: Source, target: str = "jax", defines: Mapping[str, object] | None = None
) -> dict[str, bytes]:
    """Run a whole compile, and return the files of a package, with initial weights."""
    return emit(analyse(typed_graph(source, defines=defines or {})).blocks, target)


def typed_graph(
    source: Source, *, model: str | None = None, defines: Mapping[str, object], include: Sequence[Path] = ()
) -> TypedGraph:
    with stage("parse and type-check"):
        return elaborate(source, model=model, defines=defines, include=include)


def analyse(typed: TypedGraph) -> Analysis:
    with stage("solve and split"):
        whole = split(typed)
    with stage("prune"):
        live, reach = prune(Reach(whole.graph, typed.group.tolerance))
        frozen = apart_from_ports(freeze(live, whole.fans))
    with stage("warn"):
        return Analysis(whole.graph, frozen, tuple(warnings(typed, reach)))


def target_named(name: str) -> "Target":
    """Import a target. `check` stops short of this, and so never loads a backend."""
    return import_module(f"emlpc.backends.{name}.target").TARGET


def tensor_program(graph: BlockGraph, target: str = "jax") -> "Program":
    from emlpc.lower.program import lower

    return lower(without_losses(graph), None, target_named(target).lowering)


def package(
    graph: BlockGraph,
    target: str = "jax",
    scalers: Mapping[str, Scaler] | None = None,
    trained: Mapping[str, Array] | None = None,
    **options: Any,
) -> "Package":
    """Lower and print a model. `options` are the other fields of a `Build`."""
    from emlpc.backends.target import Build

    with stage("print"):
        return target_named(target).emit(Build(without_losses(graph), scalers or {}, trained, **options))


def emit(graph: BlockGraph, *args: Any, **options: Any) -> dict[str, bytes]:
    """Return only the files of `package(graph, ...)`."""
    return package(graph, *args, **options).files


def check(
    source: Source,
    *,
    model: str | None = None,
    defines: Mapping[str, object] | None = None,
    include: Sequence[Path] = (),
) -> list[Diagnostic]:
    """Return every error and warning of a file, for all its models unless one is named."""
    graphs, found = elaborate_all(source, model=model, defines=defines or {}, include=include)
    return [*found, *(diagnostic for typed in graphs for diagnostic in findings(typed))]


def findings(typed: TypedGraph) -> tuple[Diagnostic, ...]:
    """Return the errors or warnings of a model that type-checks."""
    try:
        with spans_only():
            return analyse(typed).warnings
    except CompileError as error:
        return error.diagnostics
