"""The frames of an XYZ file. NumPy parses the atoms of many frames at once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import CHUNK_BYTES, Request, bad_data, quoted, sample_place
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lammps_types import elements_of_types
from emlpc.data.formats.xyz_header import TRUTHS, Written, box_and_pbc, header_keys
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.labels import SYMBOLS
from emlpc.samples.records import matching, same_key

_PLAIN = "species:S:1:pos:R:3"
_DTYPES = {"R": float, "I": int, "S": object, "L": object}
_NUMBERS = {name: z for z, symbol in enumerate(SYMBOLS) for name in (symbol, str(z))}
_OTHER_CELL = re.compile(r"\b(lattice|cell|box)(?:\(\w+\))?(?:[^\w.]+[-+.\deE]+){3}", re.IGNORECASE)


@dataclass
class Frame:
    """One structure, whose values are found as those of a `Record` are. `arrays` are per atom."""

    line: int
    arrays: dict[str, Array]
    info: dict[str, Written]
    box: Array
    pbc: Array
    taken: frozenset[str]

    def names(self) -> list[str]:
        return [*self.arrays, "cell", *self.info]

    def find(self, key: str, size: int = 0, per: bool = False) -> tuple[str, Any] | None:
        if key.casefold() == "cell":
            return "cell", self.box * self.pbc[:, None]
        # One name may serve twice, as `charge` does for a molecule and for each of its atoms.
        tables: list[Mapping[str, Any]] = [self.arrays, self.info] if per else [self.info, self.arrays]
        for table in tables:
            if names := _matching(key, tuple(table), self.taken):
                for other in names[1:]:
                    if not np.array_equal(table[names[0]], table[other]):
                        problem = f"it has two different values for `{key}`, under `{names[0]}` and `{other}`"
                        raise SampleError(problem, "remove or rename one")
                return names[0], table[names[0]]
        return None


_matching = lru_cache(1024)(matching)


def read_frames(path: Path, request: Request) -> Iterator[Frame]:
    source, first = f"`{path}`", 0
    waiting: list[tuple[Frame, list[str]]] = []
    held, properties = 0, ""
    for sample, (line, comment, atoms, vectors) in enumerate(_split(source, path)):
        try:
            frame, own = _empty_frame(line, comment, vectors, request)
        except ValueError as error:
            raise bad_data(
                sample_place(source, sample, line), f"cannot read the keys on line {line + 1}: {error}"
            ) from None
        if waiting and (own != properties or held > CHUNK_BYTES // 100):
            yield from _filled(source, first, waiting, properties, request)
            first, held, waiting = sample, 0, []
        waiting.append((frame, atoms))
        held, properties = held + len(atoms) + 2, own
    if waiting:
        yield from _filled(source, first, waiting, properties, request)


def _split(source: str, path: Path) -> Iterator[tuple[int, str, list[str], list[str]]]:
    """Yield each frame's first line number, its comment, its atoms' lines, and ADF's lattice vectors."""
    with open_text(path) as file:
        line, sample, text = 1, 0, file.readline()
        if "\0" in text:
            raise bad_data(source, "this is not UTF-8 text", "save it as UTF-8")
        while text:
            if not (count := text.strip()):
                line, text = line + 1, file.readline()
                continue
            if not (count.isdecimal() and len(count) < 19):
                hint = "check the number of atoms of the sample before it" if sample else ""
                problem = f"it starts with {quoted(count)}, not with its number of atoms"
                raise bad_data(sample_place(source, sample, line), problem, hint)
            comment, atoms, vectors = file.readline(), list(islice(file, int(count))), []
            if len(atoms) < int(count):
                problem = f"it has {count} atoms by its first line, but the file ends after {len(atoms)}"
                raise bad_data(sample_place(source, sample, line), problem)
            while (text := file.readline()).lstrip().startswith("VEC"):
                vectors.append(text)
            yield line, comment.strip(), atoms, vectors
            line, sample = line + 2 + len(atoms) + len(vectors), sample + 1


def _empty_frame(line: int, comment: str, vectors: list[str], request: Request) -> tuple[Frame, str]:
    """Make a frame that still lacks its atoms, and give their `Properties`."""
    info = header_keys(comment)
    lattice, pbc = info.pop("Lattice", None), info.pop("pbc", None)
    if vectors:
        lattice = Written(
            " ".join([*(text.split(None, 1)[-1] for text in vectors), *["0 0 0"] * (3 - len(vectors))])
        )
    wants_cell = "cell" in request.fields and "cell" not in request.columns
    if lattice is None and pbc is None and wants_cell and (other := _OTHER_CELL.search(comment)):
        raise ValueError(
            f'{quoted(other[1])} seems to give a cell; write `Lattice="..."`, or else `pbc="F F F"`'
        )
    # The trajectories of LAMMPS have numeric types where other programs have atomic numbers.
    properties = info.pop(
        "Properties", "type:S:1:pos:R:3" if comment.startswith("Atoms. Timestep:") else _PLAIN
    )
    _columns(properties)
    return Frame(line, {}, info, *box_and_pbc(lattice, pbc), request.taken), properties


@lru_cache(16)
def _columns(properties: str) -> list[tuple[str, str, int]]:
    """Parse `Properties` into each column's name, kind and width."""
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9]\d{0,5}(:|$))+", properties, re.IGNORECASE):
        raise ValueError(f"`Properties` is {quoted(properties)}, and not like `{_PLAIN}`")
    parts, own = (
        properties.split(":"),
        {"pos": "position", "positions": "position", "species": "species", "symbols": "species"},
    )
    names = [own.get(name.casefold(), name) for name in parts[:-2:3]]
    if "position" not in names:
        raise ValueError("`Properties` has no column `pos`")
    if len(set(names)) < len(names):
        raise ValueError("`Properties` names a column twice")
    return list(zip(names, map(str.upper, parts[1::3]), map(int, parts[2::3]), strict=True))


def _filled(
    source: str, first: int, frames: Sequence[tuple[Frame, list[str]]], properties: str, request: Request
) -> Iterator[Frame]:
    """Parse the atoms of frames that have the same `Properties`. The first line to fail alone is to blame."""
    try:
        arrays = _arrays([text for _, atoms in frames for text in atoms], properties, request)
    except (ValueError, KeyError):
        for sample, (frame, atoms) in enumerate(frames, first):
            for atom, text in enumerate(atoms):
                place, which = (
                    sample_place(source, sample, frame.line),
                    f"atom {atom} (line {frame.line + 2 + atom})",
                )
                try:
                    _arrays([text], properties, request)
                except SampleError as error:
                    raise bad_data(place, error.problem, error.hint) from None
                except KeyError as error:
                    raise bad_data(
                        place, f"{which} is {quoted(error.args[0])}, no chemical element"
                    ) from None
                except ValueError:
                    problem = f"{which}, {quoted(text.strip())}, does not fit `{visible(properties[:200])}`"
                    raise bad_data(place, problem) from None
        raise bad_data(source, "its atoms have both symbols and numeric types") from None
    start = 0
    for frame, atoms in frames:
        frame.arrays = {name: values[start : start + len(atoms)] for name, values in arrays.items()}
        start += len(atoms)
        yield frame


def _arrays(lines: list[str], properties: str, request: Request) -> dict[str, Array]:
    columns = _columns(properties)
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

    # The elements are in the first of these columns that there is. With `--types`, numbers are types.
    given = [
        name
        for key in ("Z", "numbers", "species", "element", "type")
        for name in arrays
        if same_key(key, name)
    ]
    given.sort(key=lambda name: name == "z")
    names = arrays[given[0]].astype(str) if given else np.full(len(lines), "X")
    is_typed = given and (given[0].casefold() == "type" or (request.types and given[0] == "species"))
    if is_typed and len(names) and np.char.isdecimal(names).all():
        numbers = elements_of_types(names.astype(int), request.types)
    else:
        kinds = np.unique(names)
        numbers = np.array([_NUMBERS[name.capitalize()] for name in kinds.tolist()], int)[
            kinds.searchsorted(names)
        ]
    if properties.startswith("type:S:1:pos"):
        del arrays["type"]
    return {"species": numbers} | {name: values for name, values in arrays.items() if name != "species"}
