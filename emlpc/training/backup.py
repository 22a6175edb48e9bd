"""Keeping the checkpoint that a new run is about to replace, until that run has finished."""

import filecmp
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from emlpc.system.files import atomic_file


@contextmanager
def backed_up(path: str | os.PathLike[str] | None) -> Iterator[None]:
    """Copy the file at `path`, if there is one, and say where to.

    The copy outlives the block only if that fails, or is killed, after it has replaced the file.
    """
    if path is None or not Path(path).is_file():
        yield
        return
    copy = _free_name(Path(path))
    with atomic_file(copy) as temporary:
        shutil.copy2(path, temporary)
    logging.getLogger("emlpc").warning("the earlier `%s` is kept as `%s` until this run finishes", path, copy)
    try:
        yield
    except BaseException:
        if _same_content(Path(path), copy):
            copy.unlink()
            logging.getLogger("emlpc").warning("the earlier `%s` is unchanged, so its copy is removed", path)
        raise
    copy.unlink(missing_ok=True)


def _free_name(path: Path) -> Path:
    """`model.earlier.safetensors`, or `model.earlier-2.safetensors` and so on: no file is ever replaced."""
    labels = ("earlier" if number == 1 else f"earlier-{number}" for number in count(1))
    names = (path.with_name(f"{path.stem}.{label}{path.suffix}") for label in labels)
    return next(name for name in names if not os.path.lexists(name))


def _same_content(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)
