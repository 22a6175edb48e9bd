"""From each earlier format to the next, on plain JSON and arrays.

A field that was only added needs no step here: its row in `format2.py` says what its absence means.
A step belongs here when a stored value changes its meaning, its name or its place.
"""

from collections.abc import Callable, Mapping
from typing import Any

from emlpc.algebra.matrices import Array
from emlpc.checkpoint import format1
from emlpc.checkpoint.conversions import file_name

VERSION = 2


def upgrade(version: int, description: Any, arrays: dict[str, Array]) -> None:
    """Rewrite the contents of a file, in place, from its own format to the current one."""
    for earlier in range(version, VERSION):
        _STEPS[earlier](description, arrays)


def _from_format_1(description: Any, arrays: dict[str, Array]) -> None:
    format1.check(description, arrays)
    # Format 1 kept the source's path as it was typed, with the author's folders.
    source = description["origin"]["source"]
    source["name"] = file_name(source["name"])


_STEPS: Mapping[int, Callable[[Any, dict[str, Array]], None]] = {1: _from_format_1}
