"""A user's names and strings in C, where they must stay names and comments."""

import re
import textwrap
from collections.abc import Iterable

from emlpc.diagnostics import Code, Fault

_INCLUDED = "features", "math", "stddef", "stdint"  # by the generated code, or by those headers in turn
_UNSAFE = re.compile(r"[^ -~]|[\\?]|(?<=\*)/|/(?=\*)")  # `?` starts trigraphs, and `\` joins lines
_WIDTH = 104


def identifier(text: str) -> str:
    """ASCII letters, digits and single underscores, from a letter on. It may still be a keyword."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"n{name}"


def library_name(text: str) -> str:
    """Return the name of the two files, which also starts each public symbol."""
    name = text if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", text) else identifier(text)
    if name.lower() in _INCLUDED:
        hint = "choose another name with `-o`"
        raise Fault(Code.UNWRITABLE_OUTPUT, f"`{name}.h` would hide the C library's own header", hint)
    return name


class Identifiers:
    """Gives each name once. Callers put a prefix or suffix on a user's name, so that none is a keyword."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, wanted: str) -> str:
        stem = name = identifier(wanted)
        number = 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def comment(paragraphs: str | Iterable[str], indent: str = "") -> str:
    """A block comment, of any text. Characters that could end it are written as `<U+002F>`."""
    lines = []
    for paragraph in [paragraphs] if isinstance(paragraphs, str) else paragraphs:
        safe = _UNSAFE.sub(lambda found: f"<U+{ord(found[0]):04X}>", paragraph)
        lines += textwrap.wrap(safe, _WIDTH - len(indent)) or [""]
    text = "\n".join(f"{indent}{'   ' if k else '/* '}{line}".rstrip() for k, line in enumerate(lines))
    return f"{text} */"
