"""`load`: numbers from a `.npy` or `.json` file. Nothing in such a file is ever run."""

import json
import warnings
from io import BytesIO
from math import prod
from pathlib import PurePath
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.functions.builtins import Site, table
from emlpc.elaborate.state.values import Value


def load(site: Site, path: str) -> Value:
    """A list of numbers, a matrix, or a list of matrices."""
    session, file = site.session, site.context.scope.file
    if (memo := ("load", file.key, path)) not in session.memo:
        reader = {".npy": _from_npy, ".json": _from_json}.get(PurePath(path).suffix.lower())
        if reader is None:
            hint = "save one array with `numpy.save`, or nested lists with `json.dump`"
            raise Fault(Code.UNREADABLE_FILE, f"`{path}` is neither a `.npy` nor a `.json` file", hint)
        session.memo[memo] = _value(site, reader(site, session.files.data(path, file), path), path), None
    return session.memo[memo][0]


def _from_npy(site: Site, content: bytes, path: str) -> Array:
    stream = BytesIO(content)
    try:
        with warnings.catch_warnings(action="ignore"):  # of headers that Python 2 wrote
            old = npy.read_magic(stream) == (1, 0)
            shape, by_columns, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
                stream
            )
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
        hint = "write it with `numpy.save`; `numpy.savez` makes an archive of arrays"
        raise Fault(Code.UNREADABLE_FILE, f"`{path}` is not a `.npy` file", hint) from None
    if dtype.kind not in "biufc":
        hint = "save an array of floats, such as `numpy.stack(matrices)`"
        raise Fault(Code.UNREADABLE_FILE, f"`{path}` holds `{dtype.name}` items, not numbers", hint)
    _check_shape(shape, path)
    Limit.LOAD_BYTES.check(prod(shape) * max(8, dtype.itemsize), f"`{path}`")
    if len(content) - stream.tell() < prod(shape) * dtype.itemsize:
        raise Fault(Code.UNREADABLE_FILE, f"`{path}` is cut short", "save or copy it again")
    flat = np.frombuffer(content, dtype, prod(shape), stream.tell())
    return flat.reshape(shape, order="F" if by_columns else "C")


def _from_json(site: Site, content: bytes, path: str) -> Array:
    site.spend(content.count(b",") + 2 * content.count(b"["))
    try:
        items = np.array(json.loads(content), dtype=object)
    except json.JSONDecodeError as error:
        message = f"`{path}` is not JSON: {error.msg.lower()} at line {error.lineno}, column {error.colno}"
        raise Fault(Code.UNREADABLE_FILE, message) from None
    except (ValueError, RecursionError):
        items = np.array(None)
    kinds = set(map(type, items.ravel()))
    if not kinds <= {int, float}:
        message = f"`{path}` does not hold numbers in lists of equal length"
        raise Fault(Code.UNREADABLE_FILE, message, "write a matrix as [[0, 1], [1, 0]], or a list of such")
    _check_shape(items.shape, path)
    return items.astype(int if kinds == {int} and np.abs(items).max() < 2**53 else float)


def _check_shape(shape: tuple[int, ...], path: str) -> None:
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        message = f"`{path}` holds an array of shape {shape}"
        raise Fault(Code.BAD_VALUE, message, "save a matrix, or a stack of shape (count, rows, columns)")


def _value(site: Site, array: Array, path: str) -> Value:
    numbers = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    if not (finite := np.isfinite(numbers)).all():
        at = list(map(int, np.unravel_index(finite.argmin(), array.shape)))
        raise Fault(
            Code.BAD_VALUE, f"`{path}` holds {numbers[tuple(at)]} at {at}", "every entry must be finite"
        )
    if array.ndim == 2:
        return numbers
    site.spend(len(array) * array.ndim)
    return list(numbers) if array.ndim == 3 else (array if array.dtype.kind in "iu" else numbers).tolist()


FUNCTIONS = table({"load": load})
