"""Writing a model's results, in the format that the file's name asks for."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from emlpc.data.formats import format_of
from emlpc.data.formats.chunks import Request
from emlpc.data.formats.results import Results, unwritable


def check_writable(path: Path, results: Results, data: Path, request: Request) -> None:
    """Refuse a format that cannot hold the outputs, before they are computed."""
    module = format_of(path)
    if not hasattr(module, "write"):
        raise unwritable(f"cannot write `{path}`: this kind of file is only read")
    if hasattr(module, "check"):
        module.check(path, _with_structures(results, data, request))


def write_results(path: Path, results: Results, data: Path, request: Request) -> None:
    """The results are for the file `data`, which was read with the `request`."""
    format_of(path).write(path, _with_structures(results, data, request))


def _with_structures(results: Results, data: Path, request: Request) -> Results:
    structures = getattr(format_of(data), "structures", None)
    return replace(results, structures=structures and partial(structures, data, request))
