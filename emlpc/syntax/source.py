"""Source files as text."""

import os
from io import BytesIO
from pathlib import Path

from emlpc.diagnostics import Code, CompileError, Fault, Source, Span
from emlpc.diagnostics.limits import Limit
from emlpc.system.files import unreadable


def read_bytes(path: str | os.PathLike[str], limit: Limit) -> bytes:
    """A file's content. Raises `Fault` if it is unreadable or passes `limit`, even if it never ends."""
    try:
        limit.check(Path(path).stat().st_size, f"`{path}`")
        with open(path, "rb") as file, BytesIO() as content:
            while content.write(file.read(2**20)):
                limit.check(content.tell(), f"`{path}`")
            return content.getvalue()
    except (OSError, ValueError) as error:
        raise unreadable(f"`{path}`", error) from None


def read_source(path: str | os.PathLike[str]) -> Source:
    return decode_source(os.fspath(path), read_bytes(path, Limit.SOURCE_BYTES))


def decode_source(name: str, content: bytes) -> Source:
    Limit.SOURCE_BYTES.check(len(content), f"`{name}`")
    try:
        return text_source(name, content.decode("utf-8"))
    except UnicodeDecodeError as error:
        source = text_source(name, content.decode("utf-8", "replace"))
        start = len(text_source(name, content[: error.start].decode("utf-8")).text)
        fault = Fault(Code.UNREADABLE_FILE, f"`{name}` is not UTF-8 text", "save the file as UTF-8")
        raise CompileError([fault.at(Span(source, start, start + 1))]) from None


def text_source(name: str, text: str) -> Source:
    """A source from text as an editor may hold it: with a byte-order mark, or other line ends."""
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
