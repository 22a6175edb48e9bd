"""Importing a package that only one of emlpc's extras installs."""

from importlib import import_module
from types import ModuleType

from emlpc.diagnostics import Code, Fault


def require_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        message = f'{module} is not installed: run `pip install ".[{extra}]"` in a clone of emlpc'
        raise Fault(Code.MISSING_EXTRA, message) from None
