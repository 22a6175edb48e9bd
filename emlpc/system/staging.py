"""A hidden folder beside an output, in which it is prepared, and the mending of those that killed runs left.

    .emlpc-<16 hex digits>/lock       locked for as long as its run lives
                           new/NAME   the output, until it is renamed into place
                           old/NAME   the folder that it replaces, once that has been moved aside

The system drops a lock when its process dies, so a lock that can be taken marks an abandoned folder.
If that holds both `old/NAME` and `new/NAME`, its run died between the two renames, and `old/NAME` goes back.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from time import time

_NAME = re.compile(r"\.emlpc-[0-9a-f]{16}")
_SETUP_SECONDS = 60  # far longer than a live run takes from making its folder to locking it


@dataclass(frozen=True)
class Staging:
    """Where to put the output, and where to move what it replaces.

    `is_contested` says that a live run is writing the same output. Of two that overlap, at least one is told.
    """

    new: Path
    old: Path
    is_contested: bool


@contextmanager
def staging(target: Path, *, folder: bool = False) -> Iterator[Staging]:
    """Places to prepare `target`, once abandoned outputs beside it are mended.

    With `folder`, `new` starts as an empty folder.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    # Not `tempfile`: on Windows its folders are private, and files keep that access list when they move out.
    own = target.parent / f".emlpc-{os.urandom(8).hex()}"
    new, old = own / "new" / target.name, own / "old" / target.name
    own.mkdir()
    try:
        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # with no locks, other runs leave this folder alone
                held.enter_context(_lock(own))
            old.parent.mkdir()
            new.parent.mkdir()
            if folder:
                new.mkdir()
            if target.exists():  # it may be private, and the output gets its mode only when whole
                own.chmod(0o700)
            alive = _mend_abandoned(own)
            try:
                yield Staging(new, old, any((other / "new" / target.name).exists() for other in alive))
            finally:
                _put_back(own)
    finally:
        _remove(own)


def keep_access(earlier: Path, new: Path) -> None:
    """Give an output the owner, mode and access list of the one that it replaces, as far as is allowed."""
    with suppress(OSError):  # there may be no earlier one, or a file system without modes
        shutil.copystat(earlier, new)
        os.utime(new)
        if (status := earlier.stat()).st_gid != new.stat().st_gid:
            shutil.chown(new, group=status.st_gid)
        if status.st_uid != new.stat().st_uid:
            shutil.chown(new, user=status.st_uid)


def _lock(staged: Path) -> AbstractContextManager[object]:
    """A staging folder's lock. Entering it raises `TimeoutError` at once if a live run holds it."""
    from filelock import FileLock  # slow to import, and most commands write nothing

    return FileLock(staged / "lock", blocking=False)


def _mend_abandoned(own: Path) -> list[Path]:
    """Mend and remove the abandoned folders beside this one, and return those of live runs."""
    alive = []
    for staged in list(own.parent.glob(".emlpc-*")):
        if staged == own or not _NAME.fullmatch(staged.name) or staged.is_symlink():
            continue
        with suppress(OSError, NotImplementedError):  # it may be another user's, have no locks, or vanish
            if not (staged / "new").is_dir():  # its run has yet to take the lock, or died just then
                if time() - staged.stat().st_mtime > _SETUP_SECONDS:
                    shutil.rmtree(staged)
                continue
            try:
                with _lock(staged):
                    _put_back(staged)
            except TimeoutError:
                alive.append(staged)
            else:
                _remove(staged)
    return alive


def _displaced(staged: Path) -> list[Path]:
    """The folder that was moved aside, if its replacement never arrived."""
    with suppress(FileNotFoundError):
        return [old for old in (staged / "old").iterdir() if (staged / "new" / old.name).exists()]
    return []


def _put_back(staged: Path) -> None:
    """Restore a folder that was moved aside.

    If its place has been taken since, it stays where it is: it may hold files of the user's own.
    """
    for old in _displaced(staged):
        target = staged.parent / old.name
        with suppress(OSError):
            target.rmdir()  # only if it is empty
        try:
            old.rename(target)
        except OSError:
            message = "an interrupted build moved the earlier `%s` to `%s`: take what you need, and delete it"
            logging.getLogger("emlpc").warning(message, target, old)


def _remove(staged: Path) -> None:
    """Delete a staging folder once its lock is closed, because Windows deletes no open file."""
    if not _displaced(staged):
        shutil.rmtree(staged / "old", ignore_errors=True)  # the slow part, while `new` still marks the folder
        shutil.rmtree(staged, ignore_errors=True)
