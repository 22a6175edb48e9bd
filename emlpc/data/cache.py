"""The cache of converted data, from which a second run maps its columns and edges.

An entry cannot be stale, since its name is a hash of all that it depends on: the files' names and bytes, the
model's ports and sets, the options, and the code that converts. It appears whole, by one rename.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from emlpc.data.storage import Collector, data_folder, mapped
from emlpc.diagnostics import Fault
from emlpc.samples.columns import Samples
from emlpc.system.cache import trim_cache
from emlpc.system.files import atomic_file

_LEAST_BYTES = 2**17  # of the files; fewer are converted as fast as they are looked up
_CAPACITY = 2**33  # bytes, or else room for a few entries as large as the newest
_FEW = 4


@dataclass(frozen=True)
class CacheEntry:
    """The place of some files' conversion, and the state in which those files were hashed."""

    path: Path
    files: Sequence[Path]
    state: object

    @staticmethod
    def of(sources: Sequence[Any], options: str) -> "CacheEntry | None":
        """Give None unless the sources are all plain files, and large enough to be worth it."""
        if not all(isinstance(source, str | os.PathLike) and os.path.isfile(source) for source in sources):
            return None
        files = [Path(source) for source in sources]
        # SQLite keeps a database's latest rows beside it.
        files += [log for file in files if (log := file.with_name(f"{file.name}-wal")).is_file()]
        package = Path(__file__).parents[1]
        code = sorted(file for part in ("data", "samples") for file in (package / part).rglob("*.py"))
        with suppress(OSError):  # which the reader then reports
            state = _state(files)
            if sum(file.stat().st_size for file in files) < _LEAST_BYTES:
                return None
            key = sha256(ascii((options, list(map(str, sources)))).encode())
            for path in *files, *code:
                with path.open("rb") as file:
                    key.update(file_digest(file, "sha256").digest())
            return CacheEntry(data_folder() / key.hexdigest(), files, state)
        return None

    def load(self) -> tuple[Samples, Any] | None:
        """The samples and their notes, if the entry is there and whole."""
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            found = mapped(file)
            with suppress(OSError):
                self.path.touch()  # so that it is the last to be trimmed
            return found
        return None

    def keep(self, collector: Collector, notes: Any) -> Samples | None:
        """The samples, mapped from the new entry. None if it cannot be written, or a file has changed."""
        with suppress(OSError, Fault):
            if _state(self.files) != self.state:
                return None
            with atomic_file(self.path) as temporary, temporary.open("w+b") as file:
                collector.write(file, notes)
            found = self.load()
            trim_cache(self.path.parent, max(_CAPACITY, _FEW * self.path.stat().st_size))
            return found[0] if found else None
        return None


def _state(files: Sequence[Path]) -> object:
    return [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, files)]
