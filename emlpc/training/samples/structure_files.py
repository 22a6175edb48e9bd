"""Files of structures, which ASE reads: extended XYZ above all."""

import re
import warnings
from collections.abc import Iterator
from io import StringIO, TextIOWrapper
from pathlib import Path
from typing import Any

from emlpc.diagnostics import Fault
from emlpc.diagnostics.render import visible
from emlpc.system.extras import require_extra
from emlpc.training.fields import bad_data, quoted
from emlpc.training.samples.records import Records, sample_place

FORMATS = "data with sets is in `.xyz`, `.extxyz`, `.npz` and `.csv` files, and in all that ASE knows"

# ASE knows three keys in one case only, and takes `lattice=` for a note. It also refuses a Voigt `stress`.
_RESPELT = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_OWN_KEY = re.compile(rf"(?<!\S)({'|'.join(_RESPELT)})(?=\s*=)", re.IGNORECASE)
_MATRIX_KEY = re.compile(r"(?<!\S)(stress|virial)(?![^\s=])")
_OWN_COLUMN = re.compile(r"(?<![^:])(species|pos)(?=:)", re.IGNORECASE)
_HIDDEN = "\0"  # before a key, so that ASE does not know it


def read_structures(path: Path) -> Records:
    source = f"`{path}`"
    ase_io = require_extra("ase.io", "ase")
    path.stat()
    name = str(path.absolute())  # ASE takes `-`, and a name that starts with `mysql`, for something else
    try:
        with warnings.catch_warnings(action="ignore"):
            kind = ase_io.formats.filetype(name)
            if kind not in ase_io.formats.ioformats:
                raise bad_data(source, "this kind of file is not known", FORMATS)
            if kind in ("xyz", "extxyz"):
                return _read_xyz(source, name)
            return Records(source, ase_io.read(name, ":", kind, parallel=False, do_not_split_by_at_sign=True))
    except (Fault, MemoryError, PermissionError):
        raise
    except Exception as error:  # each of ASE's readers, and each kind of compression, fails in its own way
        raise bad_data(source, f"ASE cannot read it: {reason(error)}", FORMATS) from None


def reason(error: Exception) -> str:
    return visible(str(error).removeprefix("ase.io.extxyz: ")[:200]) or type(error).__name__


def _read_xyz(source: str, name: str) -> Records:
    from ase.io.extxyz import read_xyz
    from ase.io.formats import open_with_compression

    with TextIOWrapper(open_with_compression(name, "rb"), encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines()
    if any("\0" in line for line in lines[:2]):
        raise bad_data(source, "this is not UTF-8 text", "save it as UTF-8")
    structures: list[Any] = []
    starts = []
    for start, frame in _frames(source, lines):
        try:
            structures.append(next(read_xyz(StringIO("".join(frame)), 0, _comment_keys)))
        except Exception as error:
            place = sample_place(source, len(structures), start)
            raise bad_data(place, _problem(frame, start, error)) from None
        starts.append(start)
    return Records(source, structures, starts)


def _frames(source: str, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each frame's first line number, and its lines.

    ASE is given one frame at a time: it takes a blank line for the end of the file, and names no place.
    """
    start = found = 0
    while start < len(lines):
        first = lines[start].strip()
        if not first:
            start += 1
            continue
        place = sample_place(source, found, start + 1)
        if not re.fullmatch(r"[0-9]{1,18}", first):
            hint = "check the number of atoms of the sample before it" if found else ""
            raise bad_data(place, f"it starts with {quoted(first)}, not with its number of atoms", hint)
        stop = start + 2 + int(first)
        if stop > len(lines):
            present = max(len(lines) - start - 2, 0)
            raise bad_data(
                place, f"it has {first} atoms by its first line, but the file ends after {present}"
            )
        while stop < len(lines) and lines[stop].lstrip().startswith("VEC"):  # lattice vectors, from ADF
            stop += 1
        yield start + 1, lines[start:stop]
        start, found = stop, found + 1


def _comment_keys(line: str) -> dict[str, Any]:
    """ASE's reading of a frame's second line, with its own keys in any case."""
    from ase.io.extxyz import key_val_str_to_dict

    line = _OWN_KEY.sub(lambda key: _RESPELT[key[0].lower()], line)
    line = _MATRIX_KEY.sub(lambda key: _HIDDEN + key[0], line)
    found = key_val_str_to_dict(line) if "=" in line else {}
    keys = {}
    for key, value in found.items():
        if key.startswith(_HIDDEN) and getattr(value, "shape", ()) == (9,):
            value = value.reshape(3, 3, order="F")  # as ASE does
        if isinstance(value, str):
            value = value.replace(_HIDDEN, "")
        # A bare word is a flag in extended XYZ. In a plain comment, `energy -3.2` is not `energy=T`.
        if value is not True or "Properties" in found or re.search(rf"{re.escape(key)}\s*=", line):
            keys[key.replace(_HIDDEN, "")] = value
    if "Properties" in keys:
        keys["Properties"] = _OWN_COLUMN.sub(lambda column: column[0].lower(), str(keys["Properties"]))
        if not {"pos", "positions"} & set(keys["Properties"].split(":")):
            raise ValueError("`Properties` has no column `pos`")
    return keys


def _problem(frame: list[str], start: int, error: Exception) -> str:
    """Why ASE refused a frame. The atom to blame is the first that it refuses alone."""
    from ase.io.extxyz import read_xyz

    try:
        keys = _comment_keys(frame[1].strip())
    except Exception as refusal:
        return f"ASE cannot read the keys on line {start + 1}: {reason(refusal)}"
    columns = {"Properties": keys.get("Properties", "species:S:1:pos:R:3")}
    for atom, line in enumerate(frame[2 : 2 + int(frame[0])]):
        place = f"atom {atom} (line {start + 2 + atom})"
        try:
            next(read_xyz(StringIO(f"1\n.\n{line}"), 0, lambda _: dict(columns)))
        except KeyError as refusal:
            return f"{place} is {quoted(str(refusal.args[0]))}, no chemical element"
        except Exception:
            wanted = visible(columns["Properties"][:200])
            return f"{place}, {quoted(line.strip())}, does not fit `{wanted}`"
    return f"ASE cannot read it: {reason(error)}"
