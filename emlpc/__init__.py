"""A compiler for equivariant neural networks, for any matrix group."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emlpc.bases import basis
    from emlpc.diagnostics import CompileError
    from emlpc.model import Model, compile, compile_source, load
    from emlpc.training.fitting import fit
    from emlpc.training.prediction import predict
    from emlpc.training.samples.calculator import Calculator

__all__ = [
    "Calculator",
    "CompileError",
    "Model",
    "basis",
    "compile",
    "compile_source",
    "fit",
    "load",
    "predict",
]

# Each is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "Calculator": "emlpc.training.samples.calculator",
    "CompileError": "emlpc.diagnostics",
    "Model": "emlpc.model",
    "basis": "emlpc.bases",
    "compile": "emlpc.model",
    "compile_source": "emlpc.model",
    "fit": "emlpc.training.fitting",
    "load": "emlpc.model",
    "predict": "emlpc.training.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'emlpc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__]
