"""JAX code for emlpc's own use: a model's package, or any tensors as a function."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from operator import getitem
from types import ModuleType
from typing import Any

from emlpc.backends.jax.platforms import has_kernels
from emlpc.backends.jax.printer import FusedDialect, GpuDialect, files, function_files
from emlpc.backends.jax.target import CPU, fused_program, gpu_program
from emlpc.backends.loader import import_package
from emlpc.backends.target import Build
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.ir.tensors import Tensor


def jax_package(graph: BlockGraph, scalers: Mapping[str, Scaler] | None = None) -> ModuleType:
    """Import a model's package. Its forms for GPUs are compiled only if they are ever needed."""
    build = Build(graph, scalers or {})
    program = build.program(CPU)
    package = import_package(files(program, build))
    package._MODEL.gpu_form = _LazyForm(lambda: gpu_program(build, program), GpuDialect())
    package._MODEL.fused_form = _LazyFusedForm(lambda: fused_program(build, program), FusedDialect())
    return package


def jax_function(results: Mapping[str, Tensor]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """Return a function from the arguments and parameters, in one dict, to the results. It is not jitted.

    It computes in the dtype of the first real array, and reads symbolic sizes from the arguments' shapes.
    """
    return import_package(function_files(results)).function


class _LazyForm:
    def __init__(self, program: Callable[[], Program | None], dialect: GpuDialect) -> None:
        self._program, self._dialect = program, dialect

    @cached_property
    def _form(self) -> Any:
        program = self._program()
        return program and import_package(files(program, dialect=self._dialect))._FORM

    def __call__(self) -> Any:
        return self._form

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the finished form, since the process that loads it may lack emlpc."""
        return partial, (getitem, [self._form], 0)


class _LazyFusedForm(_LazyForm):
    def __reduce__(self) -> tuple[Any, ...]:
        """Its check has caches, which cannot be pickled. So it is compiled again, or else left out."""
        if has_kernels():
            return _LazyFusedForm, (self._program, self._dialect)
        return partial, (getitem, [None], 0)
