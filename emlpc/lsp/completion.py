"""The names and keywords that may stand at the cursor."""

import re

from lsprotocol import types

from emlpc.elaborate.functions.builtins import Builtin
from emlpc.elaborate.functions.rep_functions import FUNCTIONS as REP_FUNCTIONS
from emlpc.elaborate.names.arguments import signature_of
from emlpc.elaborate.names.index import usage
from emlpc.elaborate.names.lookup import LAYERS, Callee, Members
from emlpc.elaborate.state.scopes import Context, Definition, Scope, Stack, Variable
from emlpc.lsp.descriptions import WARNING_LINES, documentation
from emlpc.lsp.document import Document, declarations_of
from emlpc.syntax import tree
from emlpc.syntax.mistakes import DECLARATIONS, MEMBERS

Kind = types.CompletionItemKind
_KINDS = {"group": Kind.Class, "rep": Kind.Struct, "layer": Kind.Method}
_STATEMENTS = sorted(word.lower() for word in DECLARATIONS | MEMBERS)
_IN_EXPRESSIONS = ["true", "false", "shared", "not", "and", "or", "if", "else", "for", "in"]
_IN_HEADS = ["on", "over", "extends", "import", "per", "from", "to"]


def completions(document: Document, position: types.Position) -> list[types.CompletionItem]:
    offset = document.offset(position)
    line = document.source.text[:offset].rpartition("\n")[2]
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "0", line)
    if re.fullmatch(r"[^\"'#]*#\s*allow([\s,]+W\d{4})*[\s,]+\w*", code):
        return [types.CompletionItem(str(w), kind=Kind.Value, detail=s) for w, s in WARNING_LINES.items()]
    if any(mark in code for mark in "#\"'"):
        return []
    before = re.sub(r"\w+$", "", code).rstrip()
    if before.endswith("."):
        return [types.CompletionItem("T", kind=Kind.Property, detail="the dual or the transpose")]
    if declaring := re.fullmatch(r"\s*set\s+\w+(\s+from\s+\w+)?", before):
        return [types.CompletionItem("to" if declaring[1] else "from", kind=Kind.Keyword)]
    if importing := re.match(r"\s*from\s+(\w+)\s+import\b", before):
        return _importable(document, importing[1])
    names = document.index.names(offset)
    if re.search(r"(\|>|\b(repeat\b[^{]*|residual\s*|shared\s*)\{)$", before):
        names = {name: callee for name, callee in names.items() if _is_layer(callee)}
        keywords = ["repeat", "residual"]
    elif re.search(r"\b(over|extends)$", before):
        names = {name: callee for name, callee in names.items() if _may_be_group(callee)}
        keywords = []
    elif re.search(r"\b((input|output) .*:.* per|set +\w+ +from( .* to)?|set +\w+ *=)$", before):
        names = {name: callee for name, callee in names.items() if _is_set(callee)}
        keywords = []
    else:
        keywords = _IN_EXPRESSIONS + _IN_HEADS if before else _STATEMENTS
    items = [_item(name, callee) for name, callee in names.items()]
    if before.endswith(("(", ",")) and (callee := names.get(_open_call(document.source.text[:offset]))):
        items += [types.CompletionItem(f"{word}=", kind=Kind.Property) for word in _optional(callee)]
    return items + [types.CompletionItem(word, kind=Kind.Keyword) for word in keywords]


def _open_call(text: str) -> str:
    """The name before the innermost bracket that is still open at the end of the text."""
    opened = []
    for found in re.finditer(r"#.*|\"[^\"\n]*\"|'[^'\n]*'|\b(\w+)\(|[][(){}]", text[-4000:]):
        if found[1] or found[0] in "([{":
            opened.append(found[1] or "")
        elif found[0] in ")]}":
            del opened[-1:]
    return opened[-1] if opened else ""


def _optional(callee: Callee) -> list[str]:
    if not isinstance(callee, Builtin | Definition):
        return []
    signature = callee.signature if isinstance(callee, Builtin) else signature_of(callee)
    return [word for word in signature.keywords if word not in signature.required]


def _importable(document: Document, module: str) -> list[types.CompletionItem]:
    if not (file := document.imported(module)):
        return []
    declared = (d for d in declarations_of(file.source) if isinstance(d, tree.Definable))
    return [_item(d.name.text, Definition(d, Context(Scope(file)))) for d in declared]


def _is_layer(callee: Callee) -> bool:
    if isinstance(callee, Definition):
        return callee.keyword in ("layer", "let") and bool(callee.declaration.parameters)
    return isinstance(callee, Stack) or (isinstance(callee, Builtin) and callee.name in LAYERS)


def _is_set(callee: Callee) -> bool:
    """Whether it is a set, or may give one. A `let` or a parameter may hold anything."""
    if isinstance(callee, Builtin):
        return callee.gives_set
    if isinstance(callee, Variable):
        return _keyword_before(callee.name) not in ("input", "output", "loss")
    return isinstance(callee, Definition) and callee.keyword == "let"


def _keyword_before(name: tree.Name) -> str:
    """The word that stands before a declared name, as `set` does in `set Atom`."""
    words = name.span.source.text[max(0, name.span.start - 40) : name.span.start].split()
    return words[-1] if words else ""


def _may_be_group(callee: Callee) -> bool:
    return _kind(callee) in (Kind.Class, Kind.Variable)


def _kind(callee: Callee) -> Kind:
    match callee:
        case Definition(keyword="let"):
            return Kind.Function if callee.declaration.parameters else Kind.Variable
        case Definition():
            return _KINDS[callee.keyword]
        case Builtin(name="embed" | "wreath"):
            return Kind.Class
        case Builtin(name=name) if name in REP_FUNCTIONS and name != "size":
            return Kind.Struct
        case Builtin(name="Point" | "OneOf" | "Connection"):
            return Kind.Struct
        case Variable() if _keyword_before(callee.name) == "set":
            return Kind.Enum
        case Builtin() | Stack():
            return Kind.Method if _is_layer(callee) else Kind.Function
        case Members():
            return Kind.Struct
    return Kind.Variable


def _item(name: str, callee: Callee) -> types.CompletionItem:
    text = types.MarkupContent(types.MarkupKind.Markdown, documentation(callee))
    return types.CompletionItem(name, kind=_kind(callee), detail=usage(callee), documentation=text)
