"""Text files, which are compressed if their names say so."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

_OPENERS: dict[str, Callable[..., TextIO]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def plain_suffix(path: Path) -> str:
    """Give `.xyz` for `a.XYZ.gz`."""
    return Path(path.stem if path.suffix.lower() in _OPENERS else path.name).suffix.lower()


def open_text(path: Path, mode: str = "r") -> TextIO:
    """Bytes that are not UTF-8 are replaced, since they do no harm in a value that is not read."""
    encoding, newline = ("utf-8-sig", None) if mode == "r" else ("utf-8", "")
    opener = _OPENERS.get(path.suffix.lower(), open)
    return opener(path, f"{mode}t", encoding=encoding, errors="replace", newline=newline)
