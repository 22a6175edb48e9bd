"""The second line of a frame of extended XYZ: its `key=value` pairs.

ASE's parser is not used. It takes an apostrophe for a quote that swallows the later keys, knows `Lattice` in
one case only, and turns the label `007` into a number.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import quoted
from emlpc.samples.periodicity import BOUNDARIES, parsed_pbc

TRUTHS = {"t": True, "true": True, "f": False, "false": False}
MATRICES = ("stress", "virial")  # ASE writes these column by column

# A quote or a bracket encloses a value only if it opens the value, and is closed where a value may end.
_ENCLOSED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\{[^{}]*+\}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"""
_NEXT_KEY = r"[A-Za-z_]\w*+="
_VALUE = rf"\s++(?={_NEXT_KEY})|\s*+(?:({_ENCLOSED})(?=[\s,;]|$|{_NEXT_KEY})|(\S*+))"
_PAIR = re.compile(rf"""(?:"([^"=]*+)"(?=\s*=)|([^\s=,;][^\s=]*+))(?:\s*+(=)(?:{_VALUE}))?""")
_OTHER_CELL = re.compile(r"\b(lattice|cell|box)(?:\(\w+\))?(?:[^\w.]++[\d.][-+.\de]*+){3}", re.IGNORECASE)

_PLAIN = "species:S:1:pos:R:3"
_OWN_KEYS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_OWN_COLUMNS = {"pos": "positions", "positions": "positions", "species": "species", "symbols": "species"}
_SPACES = str.maketrans(",;[]", "    ")


class Written(str):
    """A value as the file has it. Only its use tells whether `007` is a label or a number."""

    def parsed(self, key: str, as_text: bool = False) -> Any:
        if self.startswith("_JSON "):
            with suppress(ValueError, RecursionError):
                return json.loads(self[6:])
        if as_text or not (words := self.translate(_SPACES).split()):
            return str(self)
        whole = all(len(word) < 19 and word.lstrip("+-").isdecimal() for word in words)
        try:
            values: list[Any] = list(map(int if whole else float, words))
        except ValueError:
            values = [TRUTHS.get(word.lower()) for word in words]
            if None in values:
                return str(self)
        if len(values) == 9 and key in MATRICES:
            return np.reshape(values, (3, 3)).T
        return values[0] if len(values) == 1 else np.array(values)


@dataclass(frozen=True)
class FrameHeader:
    properties: str
    box: Array
    pbc: Array
    info: dict[str, Written]
    is_of_lammps: bool  # whose trajectories have numeric types where others have atomic numbers


def read_header(line: str, vectors: list[str], needs_cell: bool) -> FrameHeader:
    """`vectors` has the numbers of a cell that is given elsewhere. A bad line raises `ValueError`."""
    keys = _keys(line)
    lattice, pbc = keys.pop("Lattice", None), keys.pop("pbc", None)
    properties = keys.pop("Properties", _PLAIN)
    if vectors:
        lattice = Written(" ".join(vectors + ["0"] * (9 - len(vectors))))
    if needs_cell and lattice is None and pbc is None and (other := _OTHER_CELL.search(line)):
        raise ValueError(f'`{other[1]}` seems to give a cell; write `Lattice="..."`, or else `pbc="F F F"`')
    columns_of(properties)
    return FrameHeader(properties, *_box_and_pbc(lattice, pbc), keys, line.startswith("Atoms. Timestep:"))


def _keys(line: str) -> dict[str, Written]:
    keys: dict[str, Written] = {}
    flags = []
    for enclosed_key, key, equals, enclosed, bare in _PAIR.findall(line):
        key = _OWN_KEYS.get((key := key or enclosed_key).lower(), key)
        if not equals:
            flags.append(key)
            continue
        text = enclosed[1:-1]
        text = re.sub(r"""\\(["'\\])""", r"\1", text) if "\\" in text else text or bare
        # A key with two values is refused if it is read, since this is neither a number nor a label.
        keys[key] = Written(text if keys.get(key, text) == text else f"{keys[key]} or {text}")
    if " " not in keys.get("pbc", " ") and any(flag.lower() in BOUNDARIES for flag in flags):
        raise ValueError('the values of `pbc` need quotes, as in `pbc="T T F"`')
    # A bare word is a flag in extended XYZ. In a plain comment, or in `energy -3.2`, it is none.
    if "Properties" in keys and all(flag.isidentifier() and flag not in _OWN_KEYS.values() for flag in flags):
        return dict.fromkeys(flags, Written("T")) | keys
    return keys


@lru_cache(16)
def _box_and_pbc(lattice: Written | None, pbc: str | None) -> tuple[Array, Array]:
    box = np.zeros(9) if lattice is None else np.ravel(lattice.parsed("Lattice"))
    if box.shape != (9,) or box.dtype.kind not in "if":
        raise ValueError(f"`Lattice` is {quoted(str(lattice))}, not 9 numbers in quotes")
    box = box.reshape(3, 3).astype(float)
    return box, np.asarray(box.any(1)) if pbc is None else parsed_pbc(pbc)


@lru_cache(16)
def columns_of(properties: str) -> list[tuple[str, str, int]]:
    """Parse `Properties` into each column's name, kind and width."""
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9]\d{0,5}(:|$))+", properties, re.IGNORECASE):
        raise ValueError(f"`Properties` is {quoted(properties)}, and not like `{_PLAIN}`")
    parts = properties.split(":")
    names = [_OWN_COLUMNS.get(name.casefold(), name) for name in parts[:-2:3]]
    columns = list(zip(names, map(str.upper, parts[1::3]), map(int, parts[2::3]), strict=True))
    if ("positions", "R", 3) not in columns:
        raise ValueError("`Properties` has no column `pos`, of the kind `R:3`")
    if len(set(names)) < len(names):
        raise ValueError("`Properties` names a column twice")
    return columns
