"""The second line of a frame of extended XYZ: its `key=value` pairs.

ASE's parser is not used. It takes an apostrophe for a quote that swallows the later keys, knows `Lattice` in
one case only, and turns the label `007` into a number.
"""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import quoted

_ENCLOSED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\{[^{}]*+\}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]"""
_NEXT_KEY = r"[A-Za-z_]\w*+="
_VALUE = rf"\s++(?={_NEXT_KEY})()|\s*+(?:({_ENCLOSED})(?=[\s,;]|$|{_NEXT_KEY})|(\S*+))"
_PAIR = re.compile(rf"""(?:"([^"=]*+)"(?=\s*=)|([^\s=,;][^\s=]*+))(?:\s*+(=)(?:{_VALUE}))?""")
_OWN_KEYS = {"lattice": "Lattice", "properties": "Properties", "pbc": "pbc"}
_SPACES = str.maketrans(",;[]", "    ")
TRUTHS = {"t": True, "true": True, "f": False, "false": False}
_BOUNDARIES = TRUTHS | dict.fromkeys(["1", "p", "pp", "yes"], True) | dict.fromkeys(["0", "ff", "no"], False)
MATRICES = ("stress", "virial")  # ASE writes these column by column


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


def header_keys(line: str) -> dict[str, Written]:
    keys: dict[str, Written] = {}
    flags = []
    for enclosed_key, key, equals, _, enclosed, bare in _PAIR.findall(line):
        key = _OWN_KEYS.get((key := key or enclosed_key).lower(), key)
        if not equals:
            flags.append(key)
            continue
        text = enclosed[1:-1]
        text = re.sub(r"""\\(["'\\])""", r"\1", text) if "\\" in text else text or bare
        keys[key] = Written(text if keys.get(key, text) == text else f"{keys[key]} or {text}")
    if "pbc" in keys and any(flag.lower() in _BOUNDARIES for flag in flags) and " " not in keys["pbc"]:
        raise ValueError('the values of `pbc` need quotes, as in `pbc="T T F"`')
    # A bare word is a flag in extended XYZ. In a plain comment, `energy -3.2` is not `energy=T`.
    return dict.fromkeys(flags if "Properties" in keys else (), Written("T")) | keys


@lru_cache(16)
def box_and_pbc(lattice: Written | None, pbc: str | None) -> tuple[Array, Array]:
    box = np.zeros(9) if lattice is None else np.ravel(lattice.parsed("Lattice"))
    if box.shape != (9,) or box.dtype.kind not in "if":
        raise ValueError(f"`Lattice` is {quoted(str(lattice))}, not 9 numbers in quotes")
    box = box.reshape(3, 3).astype(float)
    if pbc is None:
        return box, box.any(1)
    words = re.findall(r"true|false|[^\W_]+", re.sub(r"^([tf01])([tf01])([tf01])$", r"\1 \2 \3", pbc.lower()))
    if len(words) not in (1, 3) or not _BOUNDARIES.keys() >= set(words):
        raise ValueError(f'`pbc` is {quoted(pbc)}, and not like `pbc="T T F"`')
    return box, np.resize([_BOUNDARIES[word] for word in words], 3)


def header_text(key: str, value: Any) -> str:
    """Write one pair so that it is read back as it is, here and by ASE."""
    if isinstance(value, Written):
        text = str(value)
    elif isinstance(value, str):
        is_plain = (
            value.isprintable()
            and value.strip(" ,[]")
            and isinstance(read := Written(value).parsed(key), str)
        )
        text = value if is_plain and read == value else f"_JSON {json.dumps(value)}"
    elif (
        isinstance(value, np.ndarray | np.generic | int | float)
        and (array := np.asarray(value)).dtype.kind in "biuf"
        and (array.ndim < 2 or key in MATRICES)
        and array.size
    ):
        text = " ".join(words_of(array.T.ravel()))
    else:
        text = f"_JSON {json.dumps(value, default=_plain)}"
    return f"{_enclosed(key)}={_enclosed(text)}"


def words_of(values: Array) -> list[str]:
    """Spell a flat array, with all the digits of its numbers."""
    return list(map(str, (np.where(values, "T", "F") if values.dtype == bool else values).tolist()))


def _plain(value: Any) -> Any:
    return (
        value.tolist() if hasattr(value, "tolist") else str(getattr(value, "symbol", value))
    )  # a space group


def _enclosed(text: str) -> str:
    return (
        text
        if re.fullmatch(r"""[^\s"'\\=\[\]{}]+""", text)
        else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    )
