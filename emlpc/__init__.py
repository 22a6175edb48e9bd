"""A compiler for equivariant neural networks, for any matrix group."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emlpc.bases import basis
    from emlpc.diagnostics import CompileError
    from emlpc.importers import import_model
    from emlpc.inference.calculator import Calculator
    from emlpc.inference.prediction import predict
    from emlpc.model import Model, compile, compile_source, load
    from emlpc.training.fitting import fit
    from emlpc.training.loop import STOP

__all__ = [
    "STOP",
    "Calculator",
    "CompileError",
    "Model",
    "basis",
    "compile",
    "compile_source",
    "fit",
    "import_model",
    "load",
    "predict",
]

# Each is imported on first use, so that a command pays only for what it runs.
_MODULES = {
    "STOP": "emlpc.training.loop",
    "Calculator": "emlpc.inference.calculator",
    "CompileError": "emlpc.diagnostics",
    "Model": "emlpc.model",
    "basis": "emlpc.bases",
    "compile": "emlpc.model",
    "compile_source": "emlpc.model",
    "fit": "emlpc.training.fitting",
    "import_model": "emlpc.importers",
    "load": "emlpc.model",
    "predict": "emlpc.inference.prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'emlpc' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__]
