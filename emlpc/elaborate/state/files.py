"""The files that a program reads: from disk, keeping a copy of each, or from such copies alone.

A file's key is its path from the main file's folder, or from `<k>/`, the k-th folder searched for imports.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from pathlib import Path

from emlpc.diagnostics import Code, Fault, Source
from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate.state.suggestions import nearest
from emlpc.syntax import read_source, text_source, tree
from emlpc.syntax.parser import parse_declaration
from emlpc.syntax.source import read_bytes

STDLIB_FOLDER = "<stdlib>/"
MOST_NEIGHBOURS = 200  # files that are searched for an unknown name
_HEAD = re.compile(r"^(?:let|rep|group|layer) (\w+)", re.M)  # of a declaration in a formatted file


def in_stdlib(source: Source) -> bool:
    return source.name.startswith(STDLIB_FOLDER)


def source_path(source: Source) -> Path:
    """Where a source lies on disk, for an editor to open."""
    if in_stdlib(source):
        return Path(str(files("emlpc.stdlib_groups")), source.name.removeprefix(STDLIB_FOLDER))
    return Path(source.name)


@dataclass(frozen=True)
class File:
    key: str
    source: Source
    is_stdlib: bool = False

    def beside(self, path: str) -> str:
        """The key of a path that is relative to this file."""
        return path if os.path.isabs(path) else self.key[: self.key.rfind("/") + 1] + path


class Files:
    """Reads from `copies` alone if they are given. Otherwise `copies` fills as files are read."""

    def __init__(
        self, main: Source, include: Sequence[Path] = (), copies: Mapping[str, str | bytes] | None = None
    ) -> None:
        is_stdlib = any(main.text == file.source.text for file in stdlib_files().values())
        self.main = File(Path(main.name).name, main, is_stdlib)
        self.copies: dict[str, str | bytes] = dict(copies or {})
        self._on_disk = copies is None
        self._exports: dict[str, dict[str, str]] = {}
        searched: list[Path | str] = [
            *include,
            *filter(None, os.environ.get("EMLPC_PATH", "").split(os.pathsep)),
        ]
        self._folders = {f"<{k}>": Path(folder) for k, folder in enumerate(searched)}
        if not self._on_disk:
            roots = {found[0] for key in self.copies if (found := re.match(r"<\d{1,9}>", key))}
            self._folders = {root: Path(root) for root in sorted(roots, key=lambda root: int(root[1:-1]))}

    def _path(self, key: str) -> Path:
        root, _, rest = key.partition("/")
        if root in self._folders:
            return self._folders[root] / rest
        return Path(self.main.source.name).parent / key

    def module(self, name: str, importer: File) -> File:
        keys = [importer.beside(f"{name}.emlp"), *(f"{root}/{name}.emlp" for root in self._folders)]
        for key in keys:
            if key == self.main.key:
                return self.main
            if self._on_disk and key not in self.copies and os.path.exists(self._path(key)):
                self.copies[key] = read_source(self._path(key)).text
            if isinstance(text := self.copies.get(key), str):
                return File(key, Source(str(self._path(key)), text))
        folders = ", ".join(dict.fromkeys(f"`{self._path(key).parent}`" for key in keys))
        hint = "put it beside this file, or name its folder with `-I DIR` or in EMLPC_PATH"
        if name in ("stdlib", "stdlib_groups", "emlp", "emlpc") or name in stdlib_files():
            hint = "remove this line: the stdlib is visible without an import"
        elif self._on_disk:
            others = (path.stem for key in keys for path in self._path(key).parent.glob("*.emlp"))
            hint = nearest(name, sorted(set(others) - {Path(importer.key).stem})) or hint
        raise Fault(Code.IMPORT, f"cannot find `{name}.emlp`", hint, f"searched {folders}")

    def declaring(self, name: str, importer: File) -> str | None:
        """A module that could be imported, and has a group, rep or layer of this name, for a hint."""
        if self._on_disk and importer.key not in self._exports:
            own = self._path(importer.key)
            paths = (
                path for folder in (own.parent, *self._folders.values()) for path in folder.glob("*.emlp")
            )
            exports = self._exports[importer.key] = {}
            for path in sorted(islice(paths, MOST_NEIGHBOURS)):
                with suppress(OSError):
                    if path != own and path.stem.isidentifier() and path.is_file():
                        with path.open(encoding="utf-8-sig", errors="replace") as file:
                            found = re.findall(r"^(?:rep|group|layer) (\w+)", file.read(2**16), re.M)
                        exports |= dict.fromkeys(found, path.stem)
        return self._exports.get(importer.key, {}).get(name)

    def data(self, path: str, reader: File) -> bytes:
        key = reader.beside(path)
        if self._on_disk and key not in self.copies:
            self.copies[key] = read_bytes(self._path(key), Limit.LOAD_BYTES)
        if not isinstance(content := self.copies.get(key), bytes):
            raise Fault(Code.UNREADABLE_FILE, f"`{path}` was not saved with this model")
        return content


@cache
def stdlib_files() -> dict[str, File]:
    """The standard library's files by name, without the extension."""
    found = {}
    for path in sorted(files("emlpc.stdlib_groups").iterdir(), key=lambda path: path.name):
        if path.name.endswith(".emlp"):
            source = text_source(STDLIB_FOLDER + path.name, path.read_text(encoding="utf-8"))
            found[path.name.removesuffix(".emlp")] = File(source.name, source, is_stdlib=True)
    return found


@cache
def stdlib_names() -> dict[str, list[File]]:
    """The files that declare each name. The stdlib is formatted, so this needs no parsing."""
    found: dict[str, list[File]] = {}
    for file in stdlib_files().values():
        for name in dict.fromkeys(_HEAD.findall(file.source.text)):
            found.setdefault(name, []).append(file)
    return found


def stdlib_rep_names() -> list[str]:
    """The names that the stdlib's groups give to their reps."""
    texts = (file.source.text for file in stdlib_files().values())
    return [name for text in texts for name in re.findall(r"^ +rep (\w+)", text, re.M)]


@cache
def stdlib_declarations(name: str) -> list[tuple[File, tree.Definable]]:
    """The standard library's declarations of a name.

    Only these are parsed, since a program uses few of a file's declarations.
    """
    found = []
    with limits({Limit.DEPTH: Limit.DEPTH.default, Limit.SOURCE_BYTES: Limit.SOURCE_BYTES.default}):
        for file in stdlib_names()[name]:
            heads = list(_HEAD.finditer(file.source.text))
            stops = [*(head.start() for head in heads[1:]), len(file.source.text)]
            for head, stop in zip(heads, stops, strict=True):
                if head[1] == name:
                    found.append((file, parse_declaration(file.source, head.start(), stop)))
    return found
