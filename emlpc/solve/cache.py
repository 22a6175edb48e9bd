"""Slow results, kept on disk under a hash of their arguments and of the solver's own source.

An entry is a checksum and then an `.npz` archive. It appears by one rename, so other processes see all
of it or none. Whatever goes wrong with the cache, the result is simply computed.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar, cast

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import fingerprint
from emlpc.diagnostics import Fault
from emlpc.system.files import atomic_file, cache_folder, trim_cache

SLOW = 0.1  # seconds
BYTES_PER_SECOND = 100e6  # a result that is computed faster than this is not worth reading back
CAPACITY = 2 * 2**30  # bytes

Function = TypeVar("Function", bound=Callable[..., tuple[Array, ...]])


def stored(function: Function) -> Function:
    """For a pure function whose result is a tuple of arrays."""

    @wraps(function)
    def remembered(*arguments: Any) -> tuple[Array, ...]:
        key = fingerprint((_version(), function.__name__, arguments))
        path = cache_folder() / "solves" / key.hex()
        if (arrays := _read(path, key)) is not None:
            return arrays
        start = perf_counter()
        # Stored or not, the layout is the same: products with it then round in the same way.
        arrays = tuple(map(np.ascontiguousarray, function(*arguments)))
        seconds, size = perf_counter() - start, sum(array.nbytes for array in arrays)
        if seconds >= SLOW and size <= min(BYTES_PER_SECOND * seconds, CAPACITY / 4):
            with suppress(OSError, Fault):
                _write(path, key, arrays)
        return arrays

    return cast(Function, remembered)


@cache
def _version() -> bytes:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _checksum(key: bytes, archive: bytes) -> bytes:
    return sha256(key + sha256(archive).digest()).digest()


def _read(path: Path, key: bytes) -> tuple[Array, ...] | None:
    try:
        with path.open("rb") as file:
            checksum, archive = file.read(sha256().digest_size), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, archive):
        return None
    with np.load(BytesIO(archive), allow_pickle=False) as arrays:
        return tuple(arrays.values())


def _write(path: Path, key: bytes, arrays: tuple[Array, ...]) -> None:
    buffer = BytesIO()
    np.savez(buffer, *arrays)
    archive = buffer.getvalue()
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        file.writelines([_checksum(key, archive), archive])
    trim_cache(path.parent, CAPACITY)
