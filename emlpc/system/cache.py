"""The cache on disk, for what is slow to compute again: solved bases, compiled code and converted data.

An entry is a checksum and then its content. It appears by one rename, so other processes see all of it
or none. A cache that is damaged or cannot be written is no error: it simply holds nothing.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from emlpc.diagnostics.records import Fault
from emlpc.system.files import atomic_file


def cache_folder() -> Path:
    """The folder of all caches. It may not exist, or be unwritable."""
    return Path(os.environ.get("EMLPC_CACHE_DIR") or user_cache_path("emlpc", appauthor=False))


@dataclass
class Cache:
    """A folder of at most `capacity` bytes. A key is a hash of all that its content depends on."""

    name: str
    capacity: int
    _until_trim: int = 0  # bytes that may still be written; a trim lists every file, which is slow

    def get(self, key: bytes) -> bytes | None:
        with suppress(OSError), self._path(key).open("rb") as file:
            checksum, content = file.read(sha256().digest_size), file.read()
            if checksum == _checksum(key, content):
                return content
        return None

    def put(self, key: bytes, content: bytes) -> None:
        with suppress(OSError, Fault):
            with atomic_file(self._path(key)) as temporary, temporary.open("wb") as file:
                file.writelines([_checksum(key, content), content])
            self._until_trim -= len(content) + 1
            if self._until_trim < 0:
                self._until_trim = self.capacity // 100
                trim_cache(cache_folder() / self.name, self.capacity)

    def _path(self, key: bytes) -> Path:
        return cache_folder() / self.name / key.hex()


def trim_cache(folder: Path, capacity: int) -> None:
    """Keep that many bytes. The oldest files go first, and so what killed processes left half written."""
    files = [(file.stat(), file) for file in folder.rglob("*") if file.is_file()]
    for status, old in sorted(files, key=lambda entry: -entry[0].st_mtime):
        if (capacity := capacity - status.st_size) < 0:
            old.unlink()


def _checksum(key: bytes, content: bytes) -> bytes:
    return sha256(key + sha256(content).digest()).digest()
