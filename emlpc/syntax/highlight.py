"""A Pygments lexer for `.emlp` files. Pygments finds it by the name `emlp`."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

_NAME = r"[^\W\d]\w*"
_ALLOWANCE = r"allow(?:[ \t,]+W\d{4}\b)+"
_BUILTIN_REPS = (
    *("V", "Scalar", "Det", "Adjoint", "Regular", "T", "Sym", "Alt", "Harmonic"),
    *("Point", "OneOf", "Connection"),
)
_CONTEXTUAL = (
    *("discrete", "extends", "grid", "import", "input", "lie", "loss"),
    *("on", "output", "over", "per", "repeat", "residual", "set", "to", "tolerance"),
)
# A contextual word is a keyword if an operand follows it, and a name if an operator does.
_OPERAND_FOLLOWS = r"\b(?=[ \t]*\{|[ \t]+(?!(?:and|or|in|if|else|for)\b)(?:[\w\[(\"']|-\S))"


class EmlpLexer(RegexLexer):
    name = "emlp"
    aliases: ClassVar[list[str]] = ["emlp"]
    filenames: ClassVar[list[str]] = ["*.emlp"]

    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"\s+", Whitespace),
            (rf"(#[ \t]*)({_ALLOWANCE})(.*)", bygroups(Comment.Single, Comment.Preproc, Comment.Single)),
            (r"#.*", Comment.Single),
            (r"\"[^\"\n]*\"|'[^'\n]*'", String),
            (r"(?:\d+(?:_\d+)*(?:\.\d+(?:_\d+)*)?|\.\d+)(?:[eE][+-]?\d+)?j?", Number),
            (words(("and", "or", "not", "in"), suffix=r"\b"), Operator.Word),
            (words(("if", "else", "for", "from", "let", "return", "shared"), suffix=r"\b"), Keyword),
            (words(("true", "false"), suffix=r"\b"), Keyword.Constant),
            (
                rf"(group|model|rep|set){_OPERAND_FOLLOWS}(\s+)({_NAME})",
                bygroups(Keyword, Whitespace, Name.Class),
            ),
            (rf"(layer){_OPERAND_FOLLOWS}(\s+)({_NAME})", bygroups(Keyword, Whitespace, Name.Function)),
            (words(_CONTEXTUAL, suffix=_OPERAND_FOLLOWS), Keyword),
            (r"(\.)(T)\b", bygroups(Operator, Name.Attribute)),
            (words(_BUILTIN_REPS, suffix=r"\b"), Name.Builtin),
            (rf"{_NAME}(?=\()", Name.Function),
            (_NAME, Name),
            (r"\|>|[=!<>]=|[-+*/%@<>=.]", Operator),
            (r"[()\[\]{},:]", Punctuation),
        ]
    }
