"""What to say about a token that the grammar does not allow."""

import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches

from lark import Token

from emlpc.diagnostics import Code, Diagnostic, Label, Span
from emlpc.syntax.habits import habit_hint, translate_irreps

DECLARATIONS = frozenset({"FROM", "LET", "REP", "GROUP", "LAYER", "MODEL"})
MEMBERS = frozenset(
    {"LET", "REP", "SET", "INPUT", "OUTPUT", "LOSS", "RETURN", "DISCRETE", "LIE", "TOLERANCE", "GRID"}
)
RESERVED = frozenset(
    {"and", "else", "false", "for", "from", "if", "in", "let", "not", "or", "return", "shared", "true"}
)

_SPELLINGS = {
    **{"RPAR": ")", "RSQB": "]", "RBRACE": "}", "LBRACE": "{", "COMMA": ",", "COLON": ":", "EQUALS": "="},
    **{word.upper(): word for word in ("on", "over", "extends", "import", "from", "to", "else")},
}
_CLOSERS = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE"}
_PRODUCT = "for a product, write"


def begins(tokens: list[Token], k: int) -> bool:
    """Whether token k looks like a statement's keyword: first on its line, and not used as a name."""
    token, following = tokens[k], tokens[k + 1]
    if token.type not in DECLARATIONS | MEMBERS or (k > 0 and tokens[k - 1].line == token.line):
        return False
    if token.type in ("RETURN", "DISCRETE", "LIE", "TOLERANCE", "GRID"):
        return following.isidentifier() or following.type in ("LSQB", "ROW", "LPAR", "NUMBER", "MINUS")
    return following.isidentifier() or (token.type == "LET" and following.type in ("LPAR", "LSQB"))


def stands_alone(tokens: list[Token], k: int, first: int) -> bool:
    """Whether token k, though no keyword, starts a line that does not continue the statement at `first`."""
    token, previous = tokens[k], tokens[k - 1]
    finished = previous.type in ("NAME", "NUMBER", "STRING", "ROW", "STRAY", *_CLOSERS.values())
    aligned = previous.line != token.line and token.column == tokens[first].column
    return aligned and (token.type == "IMPORT" or (token.type == "NAME" and finished))


def probably_declared(tokens: list[Token]) -> Iterator[Token]:
    """What a broken statement may declare: names after a keyword, even misspelt, or before `=` or `:`."""
    column = 0  # of a token among those on its line
    listing = False  # whether the token is among the names of `let a, b`, `let (a, b)` or `set A, B`
    for k, token in enumerate(tokens):
        column = column + 1 if k and token.line == tokens[k - 1].line else 0
        before = tokens[k - 1].type if k else ""
        after = tokens[k + 1].type if k + 1 < len(tokens) else ""
        opens_list = before in ("LET", "SET") or (k == 0 and after == "COMMA")
        listing = opens_list or (
            listing and ("COMMA" in (before, token.type) or (k == 2 and before in _CLOSERS))
        )
        if token.isidentifier() and (
            tokens[0].type in ("FROM", "IMPORT")
            or listing
            or before in DECLARATIONS | {"INPUT", "OUTPUT", "LOSS", "IMPORT"}
            or (column == 1 and before == "NAME")
            or (column == 0 and after in ("EQUALS", "COLON"))
            or (k == 0 and after in ("ON", "EXTENDS", "LPAR"))
            or (k == 2 and before == "STRAY")
        ):
            yield token


def explain(tokens: list[Token], k: int, accepted: set[str], stacked: list[Token]) -> tuple[Diagnostic, int]:
    """The error at token k, and the token that it really concerns. `stacked` are the pending tokens."""
    if k > 1 and begins(tokens, k - 1) and all(token is not tokens[k - 1] for token in stacked):
        # The last line stopped short, and this line's keyword was read as the name that it lacked.
        k, accepted = k - 1, {"NAME"} if tokens[k - 2].type in ("PIPE", "DOT") else {"NUMBER"}
    token, span = tokens[k], tokens[k].value.span
    if irreps := _irreps(tokens, k):
        return irreps, k
    hint = habit_hint(span) or _context_hint(tokens, k, accepted)
    if k and tokens[k - 1].type == "NUMBER" and hint.startswith(_PRODUCT):
        span = Span(span.source, tokens[k - 1].value.span.start, span.end)
        return Diagnostic(Code.SYNTAX, f"`{span.text}` has no operator", span, hint=hint), k
    if token.type == "STRAY":
        return Diagnostic(Code.SYNTAX, _stray(token), span, hint=hint), k
    found = "the end of the text" if token.type == "$END" else "`[`" if token.type == "ROW" else f"`{token}`"
    related: tuple[Label, ...] = ()
    opener = _unclosed(stacked)
    at_break = token.type in ("$END", *_CLOSERS.values()) or begins(tokens, k)
    if opener and at_break and _CLOSERS[opener.type] in accepted:
        accepted = {_CLOSERS[opener.type]}
        hint = f"add `{_SPELLINGS[_CLOSERS[opener.type]]}` where it should end"
        related = (Label(opener.value.span, f"this `{opener}` is never closed"),)
    message = f"expected {_expected(accepted)}, found {found}"
    return Diagnostic(Code.SYNTAX, message, span, hint=hint, related=related), k


def _expected(accepted: set[str]) -> str:
    if "NUMBER" in accepted:
        return "an expression"
    if "NAME" in accepted:
        return "a generator's name or `}`" if "RBRACE" in accepted else "a name"
    if "BROKEN" in accepted:
        return "a statement or `}`" if "RBRACE" in accepted else "a declaration"
    options = [f"`{text}`" for terminal, text in _SPELLINGS.items() if terminal in accepted]
    options += ["the end of the text"] * ("$END" in accepted)
    return " or ".join(options) or ("`in`" if "IN" in accepted else "an operator")


def _unclosed(stacked: list[Token]) -> Token | None:
    opened: list[Token] = []
    for token in stacked:
        if token.type in _CLOSERS:
            opened.append(token)
        elif token.type in _CLOSERS.values():
            opened.pop()
    return opened[-1] if opened else None


def _stray(token: Token) -> str:
    if token in "\"'":
        return "this string never ends"
    if len(token) > 1:
        return f"`{token}` cannot be a name"
    if token.isascii() and token.isprintable():
        return f"unexpected character `{token}`"
    return f"unexpected character U+{ord(token):04X} {unicodedata.name(token, '')}".rstrip()


def _irreps(tokens: list[Token], k: int) -> Diagnostic | None:
    """e3nn's `16x0e` reads as a number and then a name."""
    if k == 0 or tokens[k - 1].type != "NUMBER" or tokens[k - 1].end_pos != tokens[k].start_pos:
        return None
    first = tokens[k - 1].value.span
    if not (found := translate_irreps(first.source.text, first.start)):
        return None
    span = Span(first.source, first.start, first.start + len(found[0]))
    return Diagnostic(
        Code.SYNTAX, f"`{span.text}` is e3nn's notation", span, hint=f"under O(3), write `{found[1]}`"
    )


def _context_hint(tokens: list[Token], k: int, accepted: set[str]) -> str:
    token, following = tokens[k], tokens[k + 1]
    previous = tokens[k - 1] if k else following
    new_line = k == 0 or previous.line != token.line or previous.type == "LBRACE"
    if k and begins(tokens, k) and accepted & {"NAME", "NUMBER"}:
        return f"the statement before this one stops short, at `{previous}`"
    if token in RESERVED and "NAME" in accepted:
        return f"`{token}` is a reserved word: choose another name"
    if previous.type == "DOT" and k > 1 and tokens[k - 2].type == "NUMBER":
        return f"a float has a digit after its point: write `{tokens[k - 2]}.0`"
    if previous.type == "NUMBER" and previous.end_pos == token.start_pos and token.type in ("NAME", "LPAR"):
        return f"{_PRODUCT} `{previous}*{token}`"
    if previous.type == "IMPORT" and token == "*":
        return "list the names that you need"
    if "BROKEN" in accepted:
        return _statement_hint(token, following, new_line, accepted)
    if "NAME" in accepted:
        accepted = accepted - {"OVER", "EXTENDS"}
    if "OVER" in accepted:
        return "name the model's group: `model Name over O(3) { ... }`"
    if "EXTENDS" in accepted:
        return "write `group G on 3 { ... }`, `group G extends H { ... }` or `group G = H`"
    if "COLON" in accepted and k > 1 and tokens[k - 2].type in ("INPUT", "OUTPUT"):
        return f"give its rep: `{tokens[k - 2]} {previous}: V`"
    if k and "LOSS" in (previous.type, tokens[k - 2].type) and accepted & {"NAME", "EQUALS"}:
        return "a loss has a name and no type: `loss error = inner(y - data(y))`"
    if token.type == "COLON" and "LBRACE" in accepted:
        return "a body goes in braces: `{ ... }`"
    if token.type == "COMMA" and "RPAR" in accepted:
        return "write a list in square brackets: `[a, b]`"
    if token.type == "EQUALS" and "COMPARE" in accepted:
        return "compare with `==`"
    if token.type == "COMMA" and "NAME" in accepted and "RBRACE" in accepted:
        return "remove it: images need no separator"
    if "ELSE" in accepted:
        return "write `a if condition else b`"
    if token.type == "COLON" and "EQUALS" in accepted:
        return "write `=`"
    return ""


def _statement_hint(token: Token, following: Token, new_line: bool, accepted: set[str]) -> str:
    """The hint for a token that neither continues a statement nor begins one."""
    keywords = MEMBERS if "RBRACE" in accepted else DECLARATIONS
    if token.type in MEMBERS - keywords:
        return f"`{token}` belongs inside braces"
    if token.type in DECLARATIONS - keywords:
        return f"`{token}` belongs at the top level of a file"
    if token.type == "NAME" and following.type == "EQUALS":
        return f"write `let {token} = ...`"
    if close := get_close_matches(token.lower(), sorted(word.lower() for word in keywords), n=1, cutoff=0.7):
        return f"did you mean `{close[0]}`?"
    if token.type in ("PLUS", "MINUS", "TIMES", "POWER", "DOT", "LSQB", "IF") and "PIPE" in accepted:
        return f"`|>` binds loosest: write `(x |> f) {token} ...`"
    if token.type == "COMMA":
        return "give each name a statement of its own, with no comma between them"
    if token.type == "RBRACE":
        return "remove it: it closes nothing"
    if not new_line:
        return "an operator or `|>` may be missing before it"
    if following.type in ("PIPE", "LPAR") and "RBRACE" in accepted:
        return "name the value with `let`, or give it to `output` or `return`"
    return "each starts with one of " + ", ".join(f"`{word.lower()}`" for word in sorted(keywords))
