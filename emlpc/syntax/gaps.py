"""The gaps between a file's tokens: their comments, and what the syntax tree allows in each."""

from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from emlpc.syntax import tree
from emlpc.syntax.parser import scan

CLOSERS = (")", "]", "}")


class Comment(NamedTuple):
    """`newlines` counts the line ends before it: 0 at the end of a line of code, 2 after an empty line."""

    text: str
    newlines: int


class Style(Enum):
    """How the inner gaps of a group break, if its line is too long."""

    TOGETHER = auto()  # and also if the author broke any of them
    EACH = auto()
    FILL = auto()


@dataclass(eq=False)
class Group:
    """Tokens `first` to `last`, and the gaps among them where a line may end. Gap k comes before token k."""

    first: int
    last: int
    inner: list[int]
    style: Style
    bracketed: bool = False
    trailing_comma: bool = False
    weight: float = 1.0  # on a line that is too long, the group with the most weighted width breaks

    @property
    def ends(self) -> tuple[int, ...]:
        return (self.first + 1, self.last) if self.bracketed else ()


@dataclass(eq=False, slots=True)
class Gap:
    """`newlines` and `written` describe the source; `broken` and `space` the output."""

    comments: list[Comment] = field(default_factory=list)
    newlines: int = 0
    written: bool = False
    space: bool = True
    broken: bool = False
    group: Group | None = None
    top: bool = False  # before a top-level declaration, or at an end of the file
    blank: bool = False  # it needs an empty line


class Gaps:
    """`tokens` leaves out comments and trailing commas, and ends with an empty one."""

    def __init__(self, module: tree.Module) -> None:
        self.tokens: list[str] = []
        self.gaps = [Gap()]
        self.groups: list[Group] = []
        self._starts: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._read(module)
        self._space_punctuation()
        for above, declaration in pairwise(module.declarations):
            gap = self.gaps[self.first(declaration)]
            gap.top, gap.blank = True, hasattr(above, "body") or hasattr(declaration, "body")
        self.gaps[0].top = self.gaps[-1].top = True
        pending: list[tree.Syntax] = list(module.declarations)
        while pending:  # outer groups come before those in them
            self._describe(node := pending.pop())
            pending.extend(node.children())

    def first(self, node: tree.Syntax) -> int:
        return self._starts[node.span.start]

    def last(self, node: tree.Syntax) -> int:
        return self._ends[node.span.end]

    def _read(self, module: tree.Module) -> None:
        end = 0
        for word in scan(module.source):
            gap, between = self.gaps[-1], module.source.text[end : word.span.start]
            gap.newlines, gap.written, end = between.count("\n"), bool(between), word.span.end
            if word.text.startswith("#"):
                gap.comments.append(Comment(word.text.rstrip(), gap.newlines))
                continue
            if word.text in CLOSERS and self.tokens[-1] == ",":
                self._move(len(self.tokens) - 1, len(self.tokens))
                del self.tokens[-1], self.gaps[-2]
            self._starts[word.span.start] = self._ends[end] = len(self.tokens)
            self.tokens.append(word.text)
            self.gaps.append(Gap())
        self.tokens.append("")

    def _move(self, start: int, to: int) -> None:
        """Carry a gap's comments and line end over one token, to the neighbouring gap."""
        source, target = self.gaps[start], self.gaps[to]
        earlier, later = (source, target) if start < to else (target, source)
        moved = [Comment(text, max(n, bool(earlier.comments))) for text, n in later.comments]
        target.comments, source.comments = earlier.comments + moved, []
        target.newlines, source.newlines = max(source.newlines, target.newlines), 0

    def _space_punctuation(self) -> None:
        for k, (before, token) in enumerate(pairwise(self.tokens), 1):
            tight = before in ("(", "[", ".", "**") or token in (")", "]", ".", "**", ",", ":")
            self.gaps[k].space = not tight and (before, token) != ("{", "}")

    def _describe(self, node: tree.Syntax) -> None:
        first, last = self.first(node), self.last(node)
        match node:
            case tree.Unary(operator):
                self.gaps[first + 1].space = operator.text == "not"
            case tree.Argument(keyword) if keyword:
                self.gaps[first + 1].space = self.gaps[first + 2].space = False
            case tree.Slice(start, stop, step):
                for part in filter(None, (stop, step)):
                    self.gaps[self.first(part)].space = False
                if not start and self.tokens[first - 1] == ",":
                    self.gaps[first].space = True
            case tree.Index(base):
                self.gaps[self.last(base) + 1].space = False
            case tree.Call(_, arguments):
                self.gaps[first + 1].space = False
                sole = arguments[0].value if len(arguments) == 1 else None
                if not isinstance(sole, tree.Items | tree.Comprehension):  # which breaks for both
                    self._list(first + 1, last, arguments)
            case tree.Items(items):
                self._list(first, last, items)
            case tree.Comprehension(_, clauses):
                self._add(Group(first, last, [*map(self.first, clauses)], Style.EACH, bracketed=True))
            case tree.Parenthesised():
                self._add(Group(first, last, [], Style.EACH, bracketed=True))
            case tree.Chain():
                self._chain(node, first, last)
            case tree.Conditional(values, conditions):
                self._leading(Group(first, last, [self.first(v) - 1 for v in values[1:]], Style.EACH))
                tests = [self.first(condition) - 1 for condition in conditions]
                self._leading(Group(first, last, tests, Style.FILL, weight=0.3))
            case tree.Pipeline(_, stages):
                self._leading(Group(first, last, [self.first(s) - 1 for s in stages], Style.TOGETHER))
            case tree.Repeat(stages=stages) | tree.Residual(stages) | tree.Shared(stages):
                pipes = [self.first(stage) - 1 for stage in stages[1:]]
                self._leading(Group(self.first(stages[0]) - 1, last, pipes, Style.TOGETHER, bracketed=True))
            case tree.Import(_, names):
                self._add(Group(first, last, [*map(self.first, names[1:])], Style.FILL))
            case tree.Listing(items):
                self._bare_list(items, Style.EACH)
            case tree.Unpack(targets, value):
                self._bare_list(targets, Style.FILL)
                self._after_equals(value, first, last)
            case tree.Input() | tree.Output() | tree.Loss() | tree.SetDeclaration():
                if node.value:
                    self._after_equals(node.value, first, last)
            case tree.Named() | tree.Statement() | tree.Image():
                self._statement(node, first, last)

    def _after_equals(self, value: tree.Syntax, first: int, last: int) -> None:
        """The author may end a line after a statement's `=`. The formatter never chooses to."""
        start = self.first(value)
        if self.tokens[start - 1] == "=":
            self._add(Group(first, last, [start], Style.EACH, weight=0))

    def _bare_list(self, items: tuple[tree.Syntax, ...], style: Style) -> None:
        """Items with commas between them and no brackets. A line may end after each comma."""
        starts = [self.first(item) for item in items]
        for k in starts[1:]:
            self._move(k - 1, k)
        self._add(Group(starts[0], self.last(items[-1]), starts[1:], style))

    def _statement(self, node: tree.Syntax, first: int, last: int) -> None:
        if isinstance(node, tree.Named) and self.tokens[first + 2] == "(":
            self.gaps[first + 2].space = False
            if node.parameters:
                self._list(first + 2, self.last(node.parameters[-1]) + 1, node.parameters)
        if value := getattr(node, "value", None):
            self._after_equals(value, first, last)
        elif members := getattr(node, "body", getattr(node, "images", ())):
            starts = [self.first(member) for member in members]
            self._add(Group(starts[0] - 1, last, starts[1:], Style.TOGETHER, bracketed=True, weight=100))
            self.gaps[last].broken |= len(members) > 1
        else:
            self._add(Group(last - 1, last, [], Style.EACH, bracketed=True, weight=0))
            self.gaps[last].broken = bool(self.gaps[last].comments)

    def _chain(self, node: tree.Chain, first: int, last: int) -> None:
        operators = [self.first(operator) for operator in node.operators]
        if node.operators[0].text == "**":
            return
        for k in operators:  # `5*V` and `S(n) * O(3)` both read well, so the author chooses
            if self.tokens[k] in ("*", "/", "//"):
                before, after = self.gaps[k : k + 2]
                before.space = after.space = before.written or after.written
        is_product = self.tokens[operators[0]] in ("*", "/", "//", "%", "@")
        self._leading(Group(first, last, operators, Style.FILL, weight=0.5 if is_product else 1))

    def _list(self, opener: int, closer: int, items: tuple[tree.Syntax, ...]) -> None:
        if not items:
            return
        starts = [self.first(item) for item in items]
        for k in starts[1:]:
            self._move(k - 1, k)
        numbers = all(isinstance(getattr(item, "operand", item), tree.Literal) for item in items)
        inner = starts[1:]
        if numbers:  # `[3,4,5, 0,1,2]` keeps its runs, if they are all as long
            spaced = [k for k in inner if self.gaps[k].written or self.gaps[k].newlines]
            run = len(items) // (len(spaced) + 1)
            if spaced and len(items) % run == 0 and spaced == starts[run::run]:
                for k in set(inner) - set(spaced):
                    self.gaps[k].space = False
                inner = spaced
        style = Style.FILL if numbers else Style.EACH
        self._add(Group(opener, closer, inner, style, bracketed=True, trailing_comma=True))

    def _leading(self, group: Group) -> None:
        """A group whose lines start with an operator, even where the author ended a line with it."""
        for k in group.inner:
            if self.tokens[k : k + 2] != ["not", "in"]:
                self._move(k + 1, k)
        self._add(group)

    def _add(self, group: Group) -> None:
        self.groups.append(group)
        for k in (*group.ends, *group.inner):
            gap = self.gaps[k]
            gap.group, gap.broken = group, gap.newlines > 0 or bool(gap.comments)
