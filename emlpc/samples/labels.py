"""From the data's labels to their indices. A label is matched as text, so 6, 6.0 and " 6" are one."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

Array = np.ndarray

UNKNOWN, MISSING = -1, -2  # in place of an index

# By atomic number. ASE calls an atom of no element X.
SYMBOLS = """
X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu
Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr
Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
""".split()  # noqa: SIM905

_NUMBERS = {symbol: str(number) for number, symbol in enumerate(SYMBOLS)}
_OTHER_SPELLINGS = _NUMBERS | {number: symbol for symbol, number in _NUMBERS.items()}
GAPS = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "none"])


def is_gap(text: str) -> bool:
    """Whether this is how a spreadsheet, R or pandas writes a missing value."""
    return text.strip().casefold() in GAPS


def label_indices(values: Array, labels: tuple[str | int, ...], chemical: bool) -> Array:
    """Each value's index, or `UNKNOWN` or `MISSING`. `chemical` labels are symbols or atomic numbers."""
    values = values.astype(np.int8) if values.dtype == bool else values
    kinds = np.unique(values)
    spellings = _spellings(labels, chemical)
    indices = [_index(as_text(kind), spellings) for kind in kinds.tolist()]
    return np.array(indices, np.int32)[kinds.searchsorted(values)]


def as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def are_chemical(name: str, labels: Sequence[str | int]) -> bool:
    """Whether labels are chemical elements. Those of `species` are, whatever else is among them."""
    return name.casefold() == "species" or all(str(label) in _OTHER_SPELLINGS for label in labels)


@lru_cache
def _spellings(labels: tuple[str | int, ...], chemical: bool) -> dict[str, int]:
    own = {str(label): k for k, label in enumerate(labels)}
    others = {_OTHER_SPELLINGS[text]: k for text, k in own.items() if chemical and text in _OTHER_SPELLINGS}
    return others | own


def _index(text: str, spellings: dict[str, int]) -> int:
    if text in spellings:
        return spellings[text]
    bare = text.strip().removeprefix("'")  # which keeps a spreadsheet from seeing a formula
    for spelling in text.strip(), bare, re.sub(r"(?<=\d)[.,]0+$", "", bare):
        if spelling in spellings:
            return spellings[spelling]
    return MISSING if is_gap(text) else UNKNOWN
