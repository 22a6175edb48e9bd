"""The formats of data files. Each is one module of this package.

A module is a format if it has `SUFFIXES`, such as `(".h5",)`, and `read(path, request)`, which yields chunks.
The easy ways to make those are `lists.read_list`, from a dict for each sample, and `arrays.read_dict`, from
named arrays. A format may also have `write(path, results)`, and `check(path, results)` to refuse outputs
before they are computed. One that opens its files with `compression.open_text` sets `COMPRESSIBLE = True`.
Every module here is imported, so one that needs a library imports it inside `read`.
"""

import lzma
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from emlpc.data.formats import ase_files, csv_files
from emlpc.data.formats.arrays import read_dict
from emlpc.data.formats.chunks import Chunk, Request, bad_data
from emlpc.data.formats.compression import plain_suffix
from emlpc.data.formats.lists import read_list
from emlpc.data.formats.registry import modules_by_suffix
from emlpc.data.formats.stresses import with_stress
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.records import is_structure
from emlpc.system.files import unreadable


def source_name(data: Any) -> str:
    return f"`{data}`" if isinstance(data, str | os.PathLike) else "the data"


def format_of(path: Path) -> ModuleType:
    """Choose a file's format by its name. What no module claims is left to ASE."""
    found = modules_by_suffix().get(plain_suffix(path), ase_files)
    is_compressed = path.suffix.lower() != plain_suffix(path)
    return ase_files if is_compressed and not getattr(found, "COMPRESSIBLE", False) else found


def read(data: Any, request: Request) -> Iterator[Chunk]:
    """Read one file, a dict of arrays, a pandas `DataFrame`, or a list of dicts or of `ase.Atoms`."""
    source, chunk = source_name(data), None
    try:
        for chunk in _chunks(source, data, request):
            yield with_stress(chunk, request)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:  # the last three are of compressed files
        raise unreadable(source, error) from None
    except SampleError as error:
        raise bad_data(source, visible(error.problem), error.hint) from None
    if chunk is None:
        raise bad_data(source, "there are no samples")


def _chunks(source: str, data: Any, request: Request) -> Iterator[Chunk]:
    module = format_of(Path(data)) if isinstance(data, str | os.PathLike) else None
    is_frame = hasattr(data, "to_csv") and hasattr(data, "columns")
    if request.sample is not None and not (request.sets and (is_frame or module is csv_files)):
        raise bad_data(source, "`--sample` names a column of a CSV file with a row for each element of a set")
    if module:
        return iter(module.read(Path(data), request))
    if is_frame:
        return csv_files.read_data_frame(source, data, request)
    if isinstance(data, Mapping):
        return read_dict(source, data, request)
    if is_structure(data) or not isinstance(data, Iterable):
        problem = f"it is one `{type(data).__name__}`, where a list of samples is wanted"
        raise bad_data(source, problem, "write `[sample]`")
    return read_list(source, data, request)
