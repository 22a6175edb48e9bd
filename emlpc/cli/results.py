"""Standard output, where every command prints its results."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import BinaryIO, TextIO

from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.render import visible_lines


class ReaderGone(Exception):
    """The other end of a pipe is closed, as under `| head`. That needs no message."""


class _Results(io.TextIOBase):
    """A stream that escapes control characters, since names in a result may come from a user's strings."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    @property
    def buffer(self) -> BinaryIO:
        return self._stream.buffer

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        with writing_results():
            self._stream.write(visible_lines(text))
        return len(text)

    def flush(self) -> None:
        with writing_results():
            self._stream.flush()

    def close(self) -> None:
        """The stream belongs to the process, and stays open."""


@contextmanager
def guarded_output() -> Iterator[None]:
    """Within this, no printed or logged text can drive a terminal, and a failure to print is a diagnostic."""
    if sys.stdout is None:  # Python's sign that it was started with `>&-`
        raise Fault(Code.UNWRITABLE_OUTPUT, "cannot write to standard output: it is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("emlpc")
    logger.addFilter(_make_visible)
    with redirect_stdout(_Results(sys.stdout)):
        try:
            yield
        finally:
            logger.removeFilter(_make_visible)
            sys.stdout.flush()


@contextmanager
def writing_results() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Drop what is still buffered, or the flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise ReaderGone from None
        message = f"cannot write to standard output: {error.strerror or error}"
        raise Fault(Code.UNWRITABLE_OUTPUT, message) from None


def _make_visible(record: logging.LogRecord) -> bool:
    record.msg, record.args = visible_lines(record.getMessage()), None
    return True
