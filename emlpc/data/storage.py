"""Collecting converted chunks into whole columns: in memory if they are small, and else in one mapped file.

The file holds the length of a JSON header, that header, each array at a multiple of 64 bytes, and a CRC-32.
"""

import json
import mmap
import pickle
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.samples.columns import Samples, concatenated
from emlpc.system.cache import cache_folder

_MOST_HELD = 2**24  # bytes of chunks in memory, beyond which they wait in a temporary file
_ALIGNMENT, _BLOCK = 64, 2**20
_FILLS = {"f": np.nan, "U": ""}  # for samples that lack a column, by its kind; any other gets zeros


class _Column(NamedTuple):
    per: str | None
    dtype: np.dtype
    shape: tuple[int, ...]  # of one row


class Collector(ExitStack):
    """Parts may differ in which columns they have, and in their dtypes."""

    def __init__(self) -> None:
        super().__init__()
        self.size = 0
        self._columns: dict[str, _Column] = {}
        self._rows: dict[str, int] = {}
        self._held: list[Samples] = []
        self._bytes = 0
        self._spool: IO[bytes] | None = None
        self._spooled = 0  # lists of parts
        self._has_room = True  # on the disk. Without it, all else stays in memory.

    def add(self, part: Samples) -> None:
        if self._bytes > _MOST_HELD and self._has_room:
            self._spill()
        for name, values in part.columns.items():
            dtype = np.result_type(values.dtype, self._columns.get(name, values).dtype)
            self._columns[name] = _Column(part.per[name], dtype, values.shape[1:])
        self._rows = {name: self._rows.get(name, 0) + part.rows(name) for name in part.offsets}
        self._held.append(part)
        self._bytes += sum(values.nbytes for values in part.columns.values())
        self.size += part.size

    def samples(self) -> Samples:
        if self._spooled:
            with suppress(OSError), _temporary_file() as file:
                self.write(file, None)
                return mapped(file)[0]
        return concatenated(list(self._parts()))

    def write(self, file: IO[bytes], notes: Any) -> None:
        """`notes` is any JSON, which `mapped` gives back. The file must be open for reading too."""
        entries = [
            [name, per, dtype.str, [self._rows[per] if per else self.size, *shape]]
            for name, (per, dtype, shape) in self._columns.items()
        ]
        header = json.dumps({"size": self.size, "sets": list(self._rows), "columns": entries, "notes": notes})
        file.write(len(header).to_bytes(8, "little") + header.encode())
        *starts, end = _starts(json.loads(header), file.tell())
        places = [start + 8 * (k >= len(entries)) for k, start in enumerate(starts)]  # offsets start at 0
        done = dict.fromkeys(self._rows, 0)
        for part in self._parts():
            arrays = [*part.columns.values(), *(part.offsets[name][1:] + done[name] for name in done)]
            for k, values in enumerate(arrays):
                file.seek(places[k])
                places[k] += file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            done = {name: rows + part.rows(name) for name, rows in done.items()}
        file.truncate(end)
        file.write(_checksum(file, end))
        file.flush()

    def _spill(self) -> None:
        content, self._has_room = pickle.dumps(self._held, pickle.HIGHEST_PROTOCOL), False
        with suppress(OSError):
            self._spool = self._spool or self.enter_context(_temporary_file(buffering=0))
            self._has_room = self._spool.write(content) == len(content)
        if self._has_room:
            self._held, self._bytes, self._spooled = [], 0, self._spooled + 1

    def _parts(self) -> Iterator[Samples]:
        """Each with all the columns, in their final order and dtypes."""
        per = {name: column.per for name, column in self._columns.items()}
        for part in self._as_added():
            columns = {name: _filled(part, name, column) for name, column in self._columns.items()}
            yield Samples(part.size, columns, per, part.offsets)

    def _as_added(self) -> Iterator[Samples]:
        if self._spool:
            self._spool.seek(0)
            for _ in range(self._spooled):
                yield from pickle.load(self._spool)
        yield from self._held


def data_folder() -> Path:
    return cache_folder() / "data"


def _temporary_file(buffering: int = -1) -> IO[bytes]:
    """Open a file without a name, so that a kill leaves nothing. The system's own folder may be in memory."""
    try:
        data_folder().mkdir(parents=True, exist_ok=True)
        return TemporaryFile(buffering=buffering, dir=data_folder())
    except OSError:
        return TemporaryFile(buffering=buffering)


def mapped(file: IO[bytes]) -> tuple[Samples, Any]:
    """The samples and the notes in a file that `Collector.write` wrote. A damaged one raises `ValueError`."""
    end = file.seek(0, 2) - 4
    if end < 8 or _checksum(file, end) != file.read(4):
        raise ValueError("the checksum differs")
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    length = int.from_bytes(memory[:8], "little")
    header = json.loads(memory[8 : 8 + length])
    starts = iter(_starts(header, 8 + length))
    arrays = [np.ndarray(shape, dtype, memory, next(starts)) for dtype, shape in _layouts(header)]
    per = {name: own for name, own, _, _ in header["columns"]}
    columns = dict(zip(per, arrays, strict=False))
    offsets = dict(zip(header["sets"], arrays[len(per) :], strict=True))
    return Samples(header["size"], columns, per, offsets), header["notes"]


def _filled(part: Samples, name: str, column: _Column) -> Array:
    if name in part.columns:
        return part.columns[name].astype(column.dtype, copy=False)
    return np.full((part.rows(column.per), *column.shape), _FILLS.get(column.dtype.kind, 0), column.dtype)


def _layouts(header: Any) -> list[tuple[np.dtype, list[int]]]:
    """The dtype and shape of each column, and then of each set's offsets."""
    columns = [(np.dtype(dtype), shape) for _, _, dtype, shape in header["columns"]]
    return columns + [(np.dtype(np.int64), [header["size"] + 1])] * len(header["sets"])


def _starts(header: Any, place: int) -> list[int]:
    """Say where each array starts, and then the checksum."""
    starts = []
    for size in [*(dtype.itemsize * prod(shape) for dtype, shape in _layouts(header)), 0]:
        starts.append(place + -place % _ALIGNMENT)
        place = starts[-1] + size
    return starts


def _checksum(file: IO[bytes], end: int) -> bytes:
    """Sum the first `end` bytes, after which the file is left."""
    file.seek(0)
    total = 0
    for start in range(0, end, _BLOCK):
        total = zlib.crc32(file.read(min(_BLOCK, end - start)), total)
    return total.to_bytes(4, "little")
