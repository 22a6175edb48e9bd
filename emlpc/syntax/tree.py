"""The syntax tree. Two trees are equal when they differ only in layout and comments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields

from emlpc.diagnostics import Source, Span


@dataclass(frozen=True, slots=True)
class Syntax:
    span: Span = field(compare=False, repr=False, kw_only=True)

    def children(self) -> Iterator[Syntax]:
        for part in fields(self):
            value = getattr(self, part.name)
            for child in value if isinstance(value, tuple) else (value,):
                if isinstance(child, Syntax):
                    yield child


@dataclass(frozen=True, slots=True)
class Word(Syntax):
    """A keyword, an operator or a bracket."""

    text: str


@dataclass(frozen=True, slots=True)
class Name(Syntax):
    text: str


@dataclass(frozen=True, slots=True)
class Literal(Syntax):
    value: bool | int | float | complex | str


@dataclass(frozen=True, slots=True)
class Parenthesised(Syntax):
    inner: Expr


@dataclass(frozen=True, slots=True)
class Items(Syntax):
    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Listing(Syntax):
    """A list without brackets, as in `return a, b`."""

    items: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Clause(Syntax):
    """`for name in value`, or, without a name, `if value`."""

    name: Name | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Comprehension(Syntax):
    item: Expr
    clauses: tuple[Clause, ...]


@dataclass(frozen=True, slots=True)
class Unary(Syntax):
    operator: Word
    operand: Expr


@dataclass(frozen=True, slots=True)
class Chain(Syntax):
    """Operands with operators of one precedence between them. `**` has just two operands."""

    operands: tuple[Expr, ...]
    operators: tuple[Word, ...]


@dataclass(frozen=True, slots=True)
class Conditional(Syntax):
    """`values[0] if conditions[0] else values[1] if ... else values[-1]`."""

    values: tuple[Expr, ...]
    conditions: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Argument(Syntax):
    keyword: Name | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Call(Syntax):
    callee: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, slots=True)
class Slice(Syntax):
    start: Expr | None
    stop: Expr | None
    step: Expr | None = None


@dataclass(frozen=True, slots=True)
class Index(Syntax):
    base: Expr
    subscripts: tuple[Expr | Slice, ...]


@dataclass(frozen=True, slots=True)
class Attribute(Syntax):
    base: Expr
    name: Name


@dataclass(frozen=True, slots=True)
class Repeat(Syntax):
    count: Expr
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Residual(Syntax):
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Shared(Syntax):
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Pipeline(Syntax):
    head: Expr
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Parameter(Syntax):
    name: Name
    default: Expr | None


@dataclass(frozen=True, slots=True)
class Named(Syntax):
    """What most declarations share. `parameters` is empty if there are none."""

    name: Name
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True, slots=True)
class Alias(Named):
    """`let`, `rep` or `group`, then `name = value`."""

    keyword: Word
    value: Expr


@dataclass(frozen=True, slots=True)
class Image(Syntax):
    generator: Name
    value: Expr


@dataclass(frozen=True, slots=True)
class RepImages(Named):
    size: Expr
    images: tuple[Image, ...]


@dataclass(frozen=True, slots=True)
class RepFunction(Named):
    size: Expr
    element: Name
    value: Expr


@dataclass(frozen=True, slots=True)
class GroupDeclaration(Named):
    """`relation` is `on`, and `base` a size; or `extends`, and `base` a group."""

    relation: Word
    base: Expr
    body: tuple[Member, ...]


@dataclass(frozen=True, slots=True)
class Layer(Named):
    body: tuple[Member, ...]


@dataclass(frozen=True, slots=True)
class Model(Named):
    group: Expr
    body: tuple[Member, ...]


@dataclass(frozen=True, slots=True)
class Import(Syntax):
    module: Name
    names: tuple[Name, ...]


@dataclass(frozen=True, slots=True)
class Statement(Syntax):
    """`discrete` or `lie`, with or without a name; or `tolerance`, `grid` or `return`, without."""

    keyword: Word
    name: Name | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Unpack(Syntax):
    """`let a, b = value`. The name `_` stands for an item that is not wanted."""

    targets: tuple[Name, ...]
    value: Expr


@dataclass(frozen=True, slots=True)
class SetDeclaration(Syntax):
    """`set name`, `set name from source to target`, or `set name = value`."""

    name: Name
    source: Expr | None = None
    target: Expr | None = None
    value: Expr | None = None


@dataclass(frozen=True, slots=True)
class Input(Syntax):
    """`input name: type per set = value`. The value is a default."""

    name: Name
    type: Expr
    per: Expr | None
    value: Expr | None


@dataclass(frozen=True, slots=True)
class Output(Syntax):
    """`output name: type per set = value`."""

    name: Name
    type: Expr
    per: Expr | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Loss(Syntax):
    """`loss name = value`."""

    name: Name
    value: Expr


@dataclass(frozen=True, slots=True)
class Broken(Syntax):
    """A statement with a syntax error, and the names that it may have been meant to declare."""

    names: tuple[Name, ...]


@dataclass(frozen=True)
class Module:
    """`comments` are in order; each runs from its `#` to the end of its line."""

    declarations: tuple[Declaration, ...]
    source: Source = field(compare=False)
    comments: tuple[Span, ...] = field(compare=False, repr=False)


Expr = (
    Name
    | Literal
    | Parenthesised
    | Items
    | Listing
    | Comprehension
    | Unary
    | Chain
    | Conditional
    | Call
    | Index
    | Attribute
    | Shared
    | Pipeline
)
Stage = Name | Call | Repeat | Residual
Definable = Alias | RepImages | RepFunction | GroupDeclaration | Layer
Declaration = Definable | Model | Import | Broken
Member = (
    Alias | RepImages | RepFunction | Statement | Unpack | SetDeclaration | Input | Output | Loss | Broken
)


def declared_names(member: Member) -> tuple[Name, ...]:
    """The names that a statement gives to the rest of its body. A generator's is only a label."""
    match member:
        case Broken():
            return member.names
        case Unpack():
            return tuple(name for name in member.targets if name.text != "_")
        case Statement():
            return ()
    return (member.name,)
