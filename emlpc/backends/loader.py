"""Importing an emitted package without leaving it on the disk."""

import sys
from collections.abc import Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType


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
