"""Slow solves, kept on disk under a hash of their arguments and of the solver's own source."""

from collections.abc import Callable
from functools import cache, wraps
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar, cast

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import fingerprint
from emlpc.system.cache import Cache

SLOW = 0.1  # seconds
BYTES_PER_SECOND = 100e6  # a result that is computed faster than this is not worth reading back
SOLVES = Cache("solves", capacity=2 * 2**30)

Function = TypeVar("Function", bound=Callable[..., tuple[Array, ...]])


def stored(function: Function) -> Function:
    """Keep on disk the slow results of a pure function that gives a tuple of arrays."""

    @wraps(function)
    def remembered(*arguments: Any) -> tuple[Array, ...]:
        key = fingerprint((_version(), function.__name__, arguments))
        if archive := SOLVES.get(key):
            with np.load(BytesIO(archive), allow_pickle=False) as saved:
                return tuple(saved.values())
        start = perf_counter()
        # Stored or not, the layout is the same: products with it then round in the same way.
        arrays = tuple(map(np.ascontiguousarray, function(*arguments)))
        seconds, size = perf_counter() - start, sum(array.nbytes for array in arrays)
        if seconds >= SLOW and size <= min(BYTES_PER_SECOND * seconds, SOLVES.capacity / 4):
            np.savez(buffer := BytesIO(), *arrays)
            SOLVES.put(key, buffer.getvalue())
        return arrays

    return cast(Function, remembered)


@cache
def _version() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).digest()
