"""Which module reads which kind of file. No table lists them: each module of this package names its own."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def modules_by_suffix() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(import_module(__package__).__path__)]
    modules = [import_module(f"{__package__}.{name}") for name in names]
    return {suffix: module for module in modules for suffix in getattr(module, "SUFFIXES", ())}


def known_kinds() -> str:
    return f"the kinds are {', '.join(modules_by_suffix())}, and for structures all that ASE knows"
