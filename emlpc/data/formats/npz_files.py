"""NumPy's `.npz` files, which hold named arrays."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from emlpc.algebra.matrices import Array
from emlpc.backends.package import archive
from emlpc.data.formats.arrays import read_arrays
from emlpc.data.formats.chunks import Chunk, Request, quoted
from emlpc.data.formats.results import Results
from emlpc.samples.interface import SampleError

SUFFIXES = (".npz",)


def read(path: Path, request: Request) -> Iterator[Chunk]:
    with open(path, "rb") as file:
        with _damage("this is no `.npz` file, or it is cut short"):
            zipped = ZipFile(file)
        members = {name.removesuffix(".npy"): name for name in zipped.namelist()}
        yield from read_arrays(f"`{path}`", list(members), lambda key: _Member(zipped, members[key]), request)


def write(path: Path, results: Results) -> None:
    named = results.named()
    counts = {f"{per}_count": named.counts(per) for per in named.per.values() if per}
    path.write_bytes(archive({**named.columns, **counts}))


class _Member:
    """An array in an archive, whose rows are read in turn. `numpy.load` would hold all of them at once."""

    def __init__(self, zipped: ZipFile, name: str) -> None:
        self._problem = f"{quoted(name.removesuffix('.npy'))} is damaged, or holds Python objects"
        with _damage(self._problem):
            self._file: IO[bytes] = zipped.open(name)
            version, size = npy.read_magic(self._file), zipped.getinfo(name).file_size
            read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            self.shape, by_columns, self.dtype = read_header(self._file)
            if self.dtype.hasobject or self._file.tell() + prod(self.shape) * self.dtype.itemsize != size:
                raise ValueError
            self._whole = self._next(self.shape[::-1]).T if by_columns or not self.shape else None

    def __getitem__(self, rows: slice) -> Array:
        if self._whole is not None:
            return self._whole[rows]
        with _damage(self._problem):
            return self._next((len(range(self.shape[0])[rows]), *self.shape[1:]))

    def _next(self, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, self.dtype, self._file.read(prod(shape) * self.dtype.itemsize))


@contextmanager
def _damage(problem: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, EOFError, RuntimeError, SyntaxError, TokenError, BadZipFile, zlib.error):
        raise SampleError(problem, "store rectangular arrays, with `numpy.savez`") from None
