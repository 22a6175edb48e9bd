"""Importing an emitted package without leaving it on the disk."""

import sys
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from importlib.util import module_from_spec, spec_from_file_location
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any


def import_package(contents: Mapping[str, bytes]) -> ModuleType:
    with TemporaryDirectory(prefix="emlpc_model_") as folder:
        for file, content in contents.items():
            Path(folder, file).write_bytes(content)
        name = Path(folder).name
        spec = spec_from_file_location(name, Path(folder, "__init__.py"))
        assert spec and spec.loader
        module = sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        finally:  # so that the package is freed with its model
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]
    return module


def add_gpu_form(package: ModuleType, files: Callable[[], Mapping[str, bytes]]) -> None:
    """Give a JAX package the only form of another one for GPUs. `files` makes that one, on first use."""
    package._MODEL.gpu_form = _LazyForm(files)


class _LazyForm:
    def __init__(self, files: Callable[[], Mapping[str, bytes]]) -> None:
        self._files = files

    @cached_property
    def _form(self) -> Any:
        return import_package(self._files())._FORM

    def __call__(self) -> Any:
        return self._form

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the finished form, since the process that loads it may lack emlpc."""
        return partial, (getitem, [self._form], 0)
