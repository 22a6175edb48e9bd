"""Text to a syntax tree. After an error, parsing goes on from the next statement."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any
from unicodedata import is_normalized

from lark import Lark, Token, UnexpectedToken
from lark.parsers.lalr_analysis import Shift

from emlpc.diagnostics import CompileError, Diagnostic, Fault, Source, Span
from emlpc.diagnostics.limits import Limit
from emlpc.syntax import tree
from emlpc.syntax.builder import BUILDER, Piece
from emlpc.syntax.mistakes import DECLARATIONS, MEMBERS, begins, explain, probably_declared, stands_alone
from emlpc.system.cache import cache_folder

MOST_ERRORS = 50
STACK_PER_LEVEL = 40  # more than the parser ever stacks between two levels of nesting
_IN_ROW = re.compile(r"[][,-]|[^][,\s]+")


def parse(source: Source) -> tree.Module:
    """Raises `CompileError` with every syntax error."""
    module, errors = parse_leniently(source)
    if errors:
        raise CompileError(errors)
    return module


def parse_leniently(source: Source) -> tuple[tree.Module, list[Diagnostic]]:
    """The tree, with `Broken` for each statement that has an error. Raises if it cannot reach the end."""
    run = _Run(source, "module")
    children = run.finish()
    declarations = (child.value if type(child) is Piece else child.value.value for child in children)
    return tree.Module(tuple(declarations), source, tuple(run.comments)), run.errors


def parse_declaration(source: Source, start: int, stop: int) -> tree.Definable:
    """The one declaration between two offsets of a source that is known to have no syntax error."""
    run = _Run(source, "module", text=" " * start + source.text[start:stop])  # spans keep their offsets
    [child] = run.finish()
    assert not run.errors
    return child.value


def parse_expression(source: Source) -> tree.Expr:
    return _Run(source, "expression").finish().value


def scan(source: Source) -> list[tree.Word]:
    """The tokens and comments of a source, in order."""
    parser = _lark().parse_interactive(source.text, start="module")
    places: list[tuple[int, int]] = []
    for token in parser.lexer_thread.lex(parser.parser_state):
        whole = token.start_pos, token.end_pos
        places += (
            [m.span() for m in _IN_ROW.finditer(source.text, *whole)] if token.type == "ROW" else [whole]
        )
    return [tree.Word(source.text[start:end], span=Span(source, start, end)) for start, end in places]


@cache
def _lark() -> Lark:
    """Lark builds its tables again if the cached ones are stale or damaged, and ignores a failed write."""
    tables: str | bool = False
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        tables = str(cache_folder() / "grammar.tables")
    return Lark(
        files("emlpc.grammar").joinpath("emlp.lark").read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["module", "expression", "aside"],
        keep_all_tokens=True,
        transformer=BUILDER,
        cache=tables,
    )


class _Run:
    """One pass over one source. Each token's `value` is its `Piece`."""

    def __init__(self, source: Source, start: str, text: str | None = None) -> None:
        Limit.SOURCE_BYTES.check(len(source.text), f"`{source.name}`")
        self.source = source
        self.recovers = start == "module"
        self.parser = _lark().parse_interactive(source.text if text is None else text, start=start)
        self.stream = self._lex()
        self.tokens: list[Token] = []
        self.comments: list[Span] = []
        self.errors: list[Diagnostic] = []

    def _lex(self) -> Iterator[Token]:
        end = 0
        for token in self.parser.lexer_thread.lex(self.parser.parser_state):
            span = Span(self.source, token.start_pos, token.end_pos)
            if token.type == "COMMENT":
                self.comments.append(span)
                continue
            text = token.value
            if token.type == "NAME" and not (text.isidentifier() and is_normalized("NFKC", text)):
                token.type = "STRAY"  # names reach emitted Python, which would refuse or merge these
            token.value, end = Piece(tree.Word(text, span=span), span), span.end
            yield token
        last = Token("$END", "")
        last.value = Piece(None, Span(self.source, end, end))
        while True:
            yield last

    def _token(self, k: int) -> Token:
        while len(self.tokens) <= k:
            self.tokens.append(next(self.stream))
        return self.tokens[k]

    def finish(self) -> Any:
        stack, k = self.parser.parser_state.state_stack, 0
        deepest = STACK_PER_LEVEL * (Limit.DEPTH.current + 1)
        while True:
            token = self._token(k)
            try:
                result = self.parser.feed_token(token)
                if len(stack) > deepest:
                    Limit.DEPTH.check(Limit.DEPTH.current + 1, "this expression")
            except UnexpectedToken:
                k = self._recover(k)
                continue
            except Fault as fault:
                raise CompileError([*self.errors, fault.at(token.value.span)]) from None
            except CompileError as error:
                raise CompileError([*self.errors, *error.diagnostics]) from None
            if token.type == "$END":
                return result
            k += 1

    def _recover(self, k: int) -> int:
        """Report the error at token k, put `Broken` for its statement, and say where to go on."""
        self._token(k + 1)
        stacked = [item for item in self.parser.parser_state.value_stack if isinstance(item, Token)]
        accepted, found_at = self.parser.accepts(), k
        error, k = explain(self.tokens, k, accepted, stacked)
        self.errors.append(error)
        if not self.recovers or len(self.errors) == MOST_ERRORS:
            raise CompileError(self.errors)
        after_body = k > 0 and self.tokens[k - 1].type == "RBRACE" and "PIPE" not in accepted
        if "BROKEN" in accepted and k == found_at and (after_body or self._starts_afresh(k)):
            first, in_body = k, "RBRACE" in accepted  # the statement before it is whole, and stays
        else:
            first = self._unwind(k)
            in_body = any(isinstance(item, Token) and item.type == "LBRACE" for item in self._values)
        last, unclosed = self._skip(first, k, in_body)
        if unclosed:
            self._pop_to_brace()
            first = self._unwind(k)
        self.parser.feed_token(self._broken(self.tokens[first:last] or [self.tokens[k]]))
        return last

    def _starts_afresh(self, k: int) -> bool:
        """Whether token k is a word that starts a line, and no deeper than the line before it."""
        token = self.tokens[k]
        if k == 0 or token.type not in ("NAME", "IMPORT") or self.tokens[k - 1].line == token.line:
            return False
        above = self.source.lines[(self.tokens[k - 1].line or 1) - 1]
        after_broken = getattr(self._values[-1], "type", "") == "BROKEN"
        return after_broken or (token.column or 1) - 1 <= len(above) - len(above.lstrip())

    @property
    def _values(self) -> list[Any]:
        return self.parser.parser_state.value_stack

    def _pop(self) -> Any:
        self.parser.parser_state.state_stack.pop()
        return self._values.pop()

    def _pop_to_brace(self) -> None:
        while not isinstance(self._pop(), Token):
            pass

    def _unwind(self, k: int) -> int:
        """Drop the statement in progress from the parser's stack, and return the index of its first token."""
        while self.parser.choices().get("BROKEN", (None,))[0] is not Shift:
            self._pop()
        kept = self._values[-1] if self._values else None
        while kept is not None and not isinstance(kept, Piece):
            kept = kept.value if isinstance(kept, Token) else kept.children[-1]
        end = kept.span.end if kept else 0
        while k > 0 and self.tokens[k - 1].value.span.start >= end:
            k -= 1
        return k

    def _skip(self, first: int, k: int, in_body: bool) -> tuple[int, bool]:
        """Where the statement at `first` ends, from k on, and whether its body ends there, unclosed."""
        counts = Counter(token.type for token in self.tokens[first:k])
        while (token := self._token(k)).type != "$END":
            self._token(k + 1)
            braces = counts["LBRACE"] - counts["RBRACE"]
            brackets = counts["LPAR"] + counts["LSQB"] - counts["RPAR"] - counts["RSQB"]
            if token.type == "RBRACE" and in_body and braces <= 0:
                return k, False
            if begins(self.tokens, k):
                if token.type in DECLARATIONS - MEMBERS and (in_body or k > first):
                    return k, in_body
                if k > first and (in_body or (token.column == 1 and braces <= 0)):
                    return k, False
            if k > first and max(braces, brackets) <= 0 and stands_alone(self.tokens, k, first):
                return k, False
            counts[token.type] += 1
            k += 1
        return k, in_body

    def _broken(self, tokens: list[Token]) -> Token:
        names = (tree.Name(str(token), span=token.value.span) for token in probably_declared(tokens))
        span = Span(self.source, tokens[0].value.span.start, tokens[-1].value.span.end)
        token = Token("BROKEN", "")
        token.value = Piece(tree.Broken(tuple(names), span=span), span)
        return token
