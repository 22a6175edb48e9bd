"""The frames of an XYZ file. NumPy parses many frames' atoms at once, several times faster than ASE does."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import CHUNK_BYTES, Request, bad_data, quoted, sample_place
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lammps_types import elements_of_types
from emlpc.data.formats.xyz.header import TRUTHS, FrameHeader, columns_of, read_header
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.labels import SYMBOLS
from emlpc.system.extras import require_extra

_DTYPES = {"R": float, "I": int, "S": object, "L": object}
_NUMBERS = {name: z for z, symbol in enumerate(SYMBOLS) for name in (symbol, str(z))}
_ELEMENTS = ("Z", "numbers", "species", "element", "Element", "type", "Type", "z")  # the first names them
_LINES = CHUNK_BYTES // 100  # that are parsed at once


@dataclass(frozen=True)
class _Frame:
    place: str
    line: int
    header: FrameHeader
    atoms: list[str]


def read_frames(path: Path, request: Request) -> Iterator[tuple[Any, int]]:
    """Yield each frame as an `ase.Atoms`, whose `info` has the text of its keys, and its first line."""
    waiting: list[_Frame] = []
    for frame in _split(path, needs_cell="cell" in request.fields and "cell" not in request.columns):
        first = waiting[0] if waiting else frame
        if frame.header.properties != first.header.properties or frame.line > first.line + _LINES:
            yield from _structures(waiting, request.types)
            waiting = []
        waiting.append(frame)
    if waiting:
        yield from _structures(waiting, request.types)


def _split(path: Path, needs_cell: bool) -> Iterator[_Frame]:
    with open_text(path) as file:
        source, line, sample, text = f"`{path}`", 1, 0, file.readline()
        if "\0" in text:
            raise bad_data(source, "this is not UTF-8 text", "save it as UTF-8")
        while text:
            if not (count := text.strip()):
                line, text = line + 1, file.readline()
                continue
            place = sample_place(source, sample, line)
            if not re.fullmatch(r"[0-9]{1,18}", count):
                hint = "check the number of atoms of the sample before it" if sample else ""
                raise bad_data(place, f"it starts with {quoted(count)}, not with its number of atoms", hint)
            comment, atoms, vectors = file.readline(), list(islice(file, int(count))), []
            if len(atoms) < int(count):
                problem = f"it has {count} atoms by its first line, but the file ends after {len(atoms)}"
                raise bad_data(place, problem)
            while (text := file.readline()).lstrip().startswith("VEC"):  # lattice vectors, from ADF
                vectors += text.split()[1:]
            try:
                yield _Frame(place, line, read_header(comment.strip(), vectors, needs_cell), atoms)
            except ValueError as error:
                raise bad_data(
                    place, f"cannot read the keys on line {line + 1}: {visible(str(error))}"
                ) from None
            line, sample = line + 2 + len(atoms) + len(vectors) // 3, sample + 1


def _structures(frames: Sequence[_Frame], types: Sequence[str]) -> Iterator[tuple[Any, int]]:
    """Parse frames that have the same `Properties`. If that fails, they are parsed one at a time."""
    ase, start = require_extra("ase", "ase"), 0
    try:
        arrays = _arrays([text for frame in frames for text in frame.atoms], frames[0].header, types)
    except ValueError:
        if len(frames) == 1:
            _blame_an_atom(frames[0], types)
        yield from (structure for frame in frames for structure in _structures([frame], types))
        return
    for frame in frames:
        atoms = ase.Atoms(cell=frame.header.box, pbc=frame.header.pbc, info=frame.header.info)
        atoms.arrays = {name: values[start : start + len(frame.atoms)] for name, values in arrays.items()}
        start += len(frame.atoms)
        yield atoms, frame.line


def _blame_an_atom(frame: _Frame, types: Sequence[str]) -> None:
    for atom, text in enumerate(frame.atoms):
        which = f"atom {atom} (line {frame.line + 2 + atom})"
        try:
            _arrays([text], frame.header, types)
        except SampleError as error:
            raise bad_data(frame.place, f"at {which}, {error.problem}", error.hint) from None
        except ValueError:
            problem = f"{quoted(text.strip())}, does not fit `{visible(frame.header.properties[:200])}`"
            raise bad_data(frame.place, f"{which}, {problem}") from None
    raise bad_data(frame.place, "some of its atoms have symbols, and others numeric types")


def _arrays(lines: list[str], header: FrameHeader, types: Sequence[str]) -> dict[str, Array]:
    """Parse the lines of atoms into the `arrays` of an `ase.Atoms`."""
    columns = columns_of(header.properties)
    dtype = np.dtype([(name, _DTYPES[kind], (width,) * (width > 1)) for name, kind, width in columns])
    if any(map(str.isspace, lines)):  # NumPy would skip it
        raise ValueError
    used = range(sum(width for *_, width in columns))
    table = np.loadtxt(lines, dtype, comments=None, usecols=used, ndmin=1) if lines else np.zeros(0, dtype)
    arrays = {name: table[name].astype(str) if kind in "SL" else table[name] for name, kind, _ in columns}
    for name in [name for name, kind, _ in columns if kind == "L"]:
        if not np.isin(words := np.char.lower(arrays[name]), list(TRUTHS)).all():
            raise ValueError
        arrays[name] = np.char.startswith(words, "t")

    key = next((key for key in _ELEMENTS if key in arrays), "")
    names, owners = np.unique(arrays[key].astype(str) if key else ["X"] * len(lines), return_inverse=True)
    is_typed = key.lower() == "type" or (key == "species" and (types or header.is_of_lammps))
    if is_typed and any(map(str.isdecimal, names)):
        numbers = elements_of_types(np.array(list(map(int, names))), types)
    elif unknown := [name for name in names.tolist() if name.capitalize() not in _NUMBERS]:
        raise SampleError(f"{quoted(unknown[0])} is no chemical element")
    else:
        numbers = np.array([_NUMBERS[name.capitalize()] for name in names.tolist()], int)
    kept = {name: values for name, values in arrays.items() if name not in ("Z", "species")}
    return kept | {"numbers": numbers[owners]}
