"""One version of an open file, and what the compiler knows of it, in the protocol's terms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from emlpc.diagnostics import CompileError, Diagnostic, Label, Source, Span
from emlpc.elaborate import Index, elaborate_all, source_path
from emlpc.elaborate.state.files import File, Files
from emlpc.lsp.descriptions import WARNING_LINES, documentation
from emlpc.syntax import parse_leniently, text_source, tree
from emlpc.syntax.allowances import ALLOW
from emlpc.syntax.formatter import format_source

_SYMBOLS = {
    "model": types.SymbolKind.Class,
    "group": types.SymbolKind.Namespace,
    "rep": types.SymbolKind.Struct,
    "layer": types.SymbolKind.Function,
    "set": types.SymbolKind.Enum,
    "let": types.SymbolKind.Constant,
}


@dataclass(frozen=True)
class Settings:
    """The server's `-D` and `-I` flags."""

    defines: Mapping[str, str]
    include: Sequence[Path]


def declarations_of(source: Source) -> tuple[tree.Declaration, ...]:
    try:
        return parse_leniently(source)[0].declarations
    except CompileError:
        return ()


class Document:
    def __init__(self, uri: str, path: str, text: str, codec: PositionCodec, settings: Settings) -> None:
        self.uri = uri
        self.text = text
        self.source = text_source(path, text)
        self.codec = codec
        self.settings = settings

    @cached_property
    def declarations(self) -> tuple[tree.Declaration, ...]:
        return declarations_of(self.source)

    @cached_property
    def defines(self) -> dict[str, str]:
        """The server's flags are for all files, so each file takes those that it has a parameter for."""
        models = (d for d in self.declarations if isinstance(d, tree.Model)) if self.settings.defines else ()
        names = {parameter.name.text for model in models for parameter in model.parameters}
        return {name: value for name, value in self.settings.defines.items() if name in names}

    @cached_property
    def _elaborated(self) -> tuple[Index, list[Diagnostic], bool]:
        index = Index(self.source)
        graphs, errors = elaborate_all(
            self.source, defines=self.defines, include=self.settings.include, index=index
        )
        return index, errors, bool(graphs)

    @property
    def index(self) -> Index:
        return self._elaborated[0]

    @property
    def errors(self) -> list[Diagnostic]:
        """The errors that are found without solving."""
        return self._elaborated[1]

    @property
    def has_sound_model(self) -> bool:
        return self._elaborated[2]

    def imported(self, module: str) -> File | None:
        files = Files(self.source, self.settings.include)
        with suppress(CompileError):
            return files.module(module, files.main)
        return None

    def offset(self, position: types.Position) -> int:
        lines = self.source.lines
        if position.line >= len(lines):
            return len(self.source.text)
        mark = self._mark_width(position.line)
        within = types.Position(0, max(0, position.character - mark))
        column = self.codec.position_from_client_units([lines[position.line] + "\n"], within).character
        return sum(len(line) + 1 for line in lines[: position.line]) + min(column, len(lines[position.line]))

    def _mark_width(self, line: int) -> int:
        """The source has no byte-order mark, but the editor's text may."""
        return self.codec.client_num_units("\ufeff") if line == 0 and self.text.startswith("\ufeff") else 0

    def range(self, span: Span) -> types.Range:
        def position(offset: int) -> types.Position:
            line, column = span.source.position(offset)
            units = self.codec.client_num_units(span.source.lines[line - 1][: column - 1])
            return types.Position(line - 1, units + self._mark_width(line - 1) * self._holds(span))

        return types.Range(position(span.start), position(span.end))

    def _holds(self, span: Span) -> bool:
        return span.source == self.source

    def location(self, span: Span) -> types.Location:
        uri = self.uri if self._holds(span) else source_path(span.source).absolute().as_uri()
        return types.Location(uri, self.range(span))

    def converted(self, diagnostics: Iterable[Diagnostic]) -> list[types.Diagnostic]:
        return [self._converted(diagnostic) for diagnostic in diagnostics]

    def _converted(self, diagnostic: Diagnostic) -> types.Diagnostic:
        """A fault in another file shows at the call that led there, or else at that file's import."""
        places = [Label(diagnostic.span, diagnostic.message)] if diagnostic.span else []
        places += diagnostic.related
        here = next((place for place in places if self._holds(place.span)), None)
        span = here.span if here else self._import_of(places[0].span.source if places else self.source)
        lines = (diagnostic.message, diagnostic.label, diagnostic.hint and f"hint: {diagnostic.hint}")
        return types.Diagnostic(
            self.range(span),
            "\n".join(filter(None, lines)),
            severity=types.DiagnosticSeverity[diagnostic.severity.title()],
            code=diagnostic.code.value,
            source="emlpc",
            related_information=[
                types.DiagnosticRelatedInformation(self.location(place.span), place.text)
                for place in places
                if place is not here and Path(place.span.source.name).suffix  # a flag's text is no file
            ],
        )

    def _import_of(self, source: Source) -> Span:
        modules = [d.module for d in self.declarations if isinstance(d, tree.Import)]
        named = [module for module in modules if module.text == Path(source.name).stem]
        return (named or modules)[0].span if modules else Span(self.source, 0, 0)

    def hover(self, position: types.Position) -> types.Hover | None:
        offset = self.offset(position)
        if not (found := self._allowed_warning(offset) or self.index.hover(offset)):
            return None
        callee = self.index.use(offset)
        text = "\n\n".join(filter(None, (found[1], documentation(callee) if callee else "")))
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), self.range(found[0]))

    def _allowed_warning(self, offset: int) -> tuple[Span, str] | None:
        """The code there, in a comment such as `# allow W0001`, and its meaning."""
        for allowance in ALLOW.finditer(self.source.text):
            for code in re.compile(r"W\d+").finditer(self.source.text, *allowance.span(1)):
                if code.start() <= offset <= code.end() and code[0] in WARNING_LINES:
                    return Span(self.source, *code.span()), f"Silences {code[0]}. {WARNING_LINES[code[0]]}"
        return None

    def definition(self, position: types.Position) -> types.Location | None:
        offset = self.offset(position)
        span = self.index.definition(offset)
        for module in (d.module for d in self.declarations if isinstance(d, tree.Import)):
            if module.span.start <= offset <= module.span.end and (file := self.imported(module.text)):
                span = Span(file.source, 0, 0)
        return self.location(span) if span else None

    def symbols(self) -> list[types.DocumentSymbol]:
        return self._symbols(self.declarations)

    def _symbols(self, nodes: Iterable[tree.Syntax]) -> list[types.DocumentSymbol]:
        found = []
        for node in nodes:
            named = filter(None, [getattr(node, "name", None)])
            for name in tree.declared_names(node) if isinstance(node, tree.Unpack) else named:
                keyword = node.span.text.split(maxsplit=1)[0]
                kind = _SYMBOLS.get(keyword, types.SymbolKind.Field)
                whole, children = self.range(node.span), self._symbols(getattr(node, "body", ()))
                found.append(
                    types.DocumentSymbol(
                        name.text, kind, whole, self.range(name.span), keyword, children=children
                    )
                )
        return found

    def formatting(self) -> list[types.TextEdit] | None:
        """The formatter's edits; None for a file with a syntax error, which its diagnostics show."""
        try:
            text = format_source(self.source)
        except CompileError:
            return None
        whole = self.range(Span(self.source, 0, len(self.source.text)))
        return [types.TextEdit(whole, text)] if text != self.source.text else []
