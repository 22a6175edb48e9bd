"""The elements of the numeric types that LAMMPS gives its atoms."""

from collections.abc import Sequence

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import quoted
from emlpc.samples.interface import SampleError
from emlpc.samples.labels import SYMBOLS


def elements_of_types(types: Array, symbols: Sequence[str]) -> Array:
    """Give each atom's atomic number. Types count from 1, and `symbols` are those of `--types`."""
    hint = "give the element of each type in turn, as in `--types W,H`"
    if not symbols:
        raise SampleError("the types are numbers, and nothing names their elements", hint)
    for symbol in [symbol for symbol in symbols if symbol.capitalize() not in SYMBOLS]:
        raise SampleError(f"`--types` names {quoted(symbol)}, which is no chemical element", hint)
    for unnamed in types[(types < 1) | (types > len(symbols))]:
        raise SampleError(f"there is the type {unnamed}, but `--types` names only 1 to {len(symbols)}", hint)
    return np.array([SYMBOLS.index(symbol.capitalize()) for symbol in symbols])[types - 1]
