"""Diagnostics as text for a terminal. Nothing in a user's file can move the cursor or misalign a mark."""

from collections.abc import Sequence
from unicodedata import combining, east_asian_width

from emlpc.diagnostics.spans import Label, Source, Span

LINE_WIDTH = 120  # characters of a source line that are shown
MESSAGE_WIDTH = 600
MOST_RELATED = 8
TAB = "    "


def render(
    heading: str, message: str, span: Span | None, note: str, hint: str, places: Sequence[Label]
) -> str:
    related, skipped = list(places), len(places) - MOST_RELATED
    if skipped > 0:
        del related[MOST_RELATED // 2 : -MOST_RELATED // 2]
    labels = [Label(span, note)] if span else []
    lines = (label.span.source.position(label.span.end)[0] for label in (*labels, *related))
    page = _Page(gutter=len(str(max([10, *lines]))))
    page.rows.append(f"{heading}: {_prose(message)}")
    for label in labels:
        page.excerpt(label, "-->", "^")
    for label in related:
        page.excerpt(label, ":::", "-")
    if note and not labels:
        page.footer("note", note)
    if skipped > 0:
        page.footer("note", f"{skipped} more places, in the middle of these, are not shown")
    if hint:
        page.footer("hint", hint)
    return "\n".join(page.rows)


class _Page:
    def __init__(self, gutter: int) -> None:
        self.gutter = gutter
        self.rows: list[str] = []
        self.shown: tuple[Source, int] | None = None  # the line that further marks may go under

    def row(self, text: str, number: int | str = "") -> None:
        self.rows.append(f"{number:>{self.gutter}} | {text}".rstrip())

    def footer(self, kind: str, text: str) -> None:
        self.rows.append(f"{'':{self.gutter}} = {kind}: {_prose(text)}")

    def excerpt(self, label: Label, arrow: str, mark: str) -> None:
        """A span of several lines shows its first and its last."""
        span = label.span
        source = span.source
        (first, column), (last, end) = source.position(span.start), source.position(span.end)
        if self.shown != (source, first):
            self.rows.append(f"{'':{self.gutter}}{arrow} {visible(source.name)}:{first}:{column}")
            self.row("")
        if last > first:
            self.underline(source, first, column - 1, len(source.lines[first - 1].rstrip()), mark, "")
            if last > first + 1:
                self.rows.append("...")
            text = source.lines[last - 1]
            column = len(text) - len(text.lstrip()) + 1
        self.underline(source, last, column - 1, end - 1, mark, label.text)

    def underline(self, source: Source, number: int, start: int, end: int, mark: str, label: str) -> None:
        text = source.lines[number - 1]
        whole = len(text) <= LINE_WIDTH
        left = 0 if whole or end <= LINE_WIDTH else max(0, start - LINE_WIDTH // 3)
        right = left + LINE_WIDTH
        before = "…" * (left > 0) + visible(text[left:start])
        marked = visible(text[start : min(end, right)])
        if self.shown != (source, number):
            self.row(before + marked + visible(text[end:right]) + "…" * (len(text) > right), number)
        self.shown = (source, number) if whole else None
        self.row(f"{' ' * _width(before)}{mark * max(1, _width(marked))} {_prose(label)}")


def _prose(text: str) -> str:
    if len(text) > MESSAGE_WIDTH:
        text = f"{text[: MESSAGE_WIDTH // 2]} … {text[-MESSAGE_WIDTH // 2 :]}"
    return visible_lines(text)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.split("\n")))


def visible(text: str) -> str:
    """Tabs become spaces; control and invisible characters are written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", TAB))


def _width(text: str) -> int:
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
