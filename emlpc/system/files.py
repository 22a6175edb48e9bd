"""Writing a file without ever leaving half of it, and the faults of files that the system refuses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emlpc.diagnostics.codes import Code
from emlpc.diagnostics.records import Fault
from emlpc.system.staging import keep_access, staging


def unreadable(name: str, error: Exception) -> Fault:
    return Fault(Code.UNREADABLE_FILE, f"cannot read {name}: {getattr(error, 'strerror', None) or error}")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a diagnostic."""
    try:
        yield
    except OSError as error:
        raise Fault(Code.UNWRITABLE_OUTPUT, f"cannot write `{path}`: {error.strerror or error}") from None


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name, which replaces `path` if the block ends without an error."""
    with writing(path):
        target = Path(path).resolve()
        if target.exists() and not target.is_file():  # a rename would replace a device such as /dev/null
            raise Fault(Code.UNWRITABLE_OUTPUT, f"cannot write `{path}`: it is not an ordinary file")
        with staging(target) as staged:
            yield staged.new
            with staged.new.open("rb+") as written:
                os.fsync(written.fileno())
            keep_access(target, staged.new)
            staged.new.replace(target)
