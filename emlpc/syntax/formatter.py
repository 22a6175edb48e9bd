"""The formatter. It fixes spaces and indentation, keeps the author's line breaks, and breaks long lines.

Only white space, trailing commas and the side of an operator on which a comment stands ever change.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

from emlpc.diagnostics import Source
from emlpc.syntax.gaps import CLOSERS, Gaps, Group, Style
from emlpc.syntax.parser import parse, scan

LINE_WIDTH = 110
INDENT = "  "


def format_source(source: Source) -> str:
    """Raises `CompileError` if the source has a syntax error."""
    layout = _Layout(Gaps(parse(source)))
    while layout.break_long_lines():
        pass
    text = "".join(f"{line}\n" for line in layout.lines())
    assert _content(Source(source.name, text)) == _content(source), "formatting would change the program"
    return text


def _content(source: Source) -> tuple[list[str], list[str]]:
    """The comments, and the tokens that decide the syntax tree."""
    words = [word.text for word in scan(source)]
    code = [word for word in words if not word.startswith("#")]
    kept = [word for word, after in pairwise([*code, ""]) if word != "," or after not in CLOSERS]
    return [word.rstrip() for word in words if word.startswith("#")], kept


class _Layout:
    """Gaps only ever change from unbroken to broken, and the output's breaks are kept by a second run."""

    def __init__(self, described: Gaps) -> None:
        self.tokens, self.gaps, self.groups = described.tokens, described.gaps, described.groups
        for gap in self.gaps:
            gap.broken |= gap.top or bool(gap.comments)
        self.starts: list[int] = []  # each line's first token
        self.levels: list[int] = []  # and its indentation

    def _settle(self) -> None:
        """Break what the broken gaps imply, and indent the lines."""
        gaps = self.gaps
        before = [0, *accumulate(gap.broken for gap in gaps)]
        for group in self.groups:
            in_braces = group.bracketed and self.tokens[group.first] == "{"
            spread = in_braces and before[group.last + 1] > before[group.first + 1]
            if spread or any(gaps[k].broken for k in (*group.ends, *group.inner)):
                self._break([*group.ends, *(group.inner if group.style is Style.TOGETHER else ())])
        self.starts, self.levels, usual = [], [], 0
        for k, gap in enumerate(gaps):
            if gap.broken:
                if gap.group:
                    usual = self._level(gap.group, k)
                elif gap.top:
                    usual = 0
                self.starts.append(k)
                self.levels.append(usual if gap.group or gap.top else usual + 1)  # after a comment

    def _break(self, chosen: list[int]) -> None:
        for k in chosen:
            self.gaps[k].broken = True
            if self.tokens[k] in ("*", "/", "//"):
                self.gaps[k + 1].space = True

    def _level(self, group: Group, k: int) -> int:
        """One deeper than the line on which the group begins, but for its closing bracket."""
        level = self.levels[bisect_right(self.starts, group.first) - 1]
        if group.bracketed:
            return level + (k != group.last)
        alone = self.gaps[group.first].broken and self.tokens[group.first - 1] in ("=", "(")
        return level + (not alone or self.tokens[group.last + 1] == ",")

    def _pieces(self, start: int, stop: int) -> list[str]:
        """The tokens of a line, each with the space before it."""
        pieces = [" " * (self.gaps[k].space and k > start) + self.tokens[k] for k in range(start, stop)]
        group = self.gaps[stop].group
        pieces[-1] += "," * bool(group and group.trailing_comma and group.last == stop)
        return pieces

    def break_long_lines(self) -> bool:
        """Break the widest group of each line that is too long. False if there is no more to do."""
        self._settle()
        chosen = []
        for (start, stop), level in zip(pairwise(self.starts), self.levels, strict=False):
            columns = list(accumulate(map(len, self._pieces(start, stop)), initial=len(INDENT) * level))
            if columns[-1] > LINE_WIDTH:
                chosen += self._choose(start, stop, columns)
        self._break(chosen)
        return bool(chosen)

    def _choose(self, start: int, stop: int, columns: list[int]) -> list[int]:
        """`columns[j]` is where the gap before token `start + j` lies."""
        free: dict[Group, list[int]] = {}
        for k in range(start + 1, stop):
            if (group := self.gaps[k].group) and group.weight:
                free.setdefault(group, []).append(k)
        if not free:
            return []

        def width(group: Group) -> float:
            left, right = max(group.first, start), min(group.last + 1, stop)
            return group.weight * (columns[right - start] - columns[left - start])

        group = max(free, key=width)
        if group.bracketed and not self.gaps[group.last].broken:
            return list(group.ends)  # its content may fit on a line of its own
        if group.style is not Style.FILL:
            return free[group]
        chosen, shift, margin = [], 0, len(INDENT) * self._level(group, free[group][0])
        for k, following in pairwise([*free[group], stop]):
            if columns[following - start] - shift > LINE_WIDTH:
                chosen.append(k)
                shift = columns[k - start] + self.gaps[k].space - margin
        return chosen

    def lines(self) -> Iterator[str]:
        line = ""
        for (k, stop), level in zip(pairwise([*self.starts, 0]), self.levels, strict=True):
            gap, closes = self.gaps[k], self.tokens[k] in CLOSERS
            comments = list(gap.comments)
            if k and comments and comments[0].newlines == 0:
                line += "  " + comments.pop(0).text
            if k:
                yield line
            rows = [(INDENT * (level + closes) + text, newlines > 1) for text, newlines in comments]
            if stop:
                line = INDENT * level + "".join(self._pieces(k, stop))
                rows.append(("", gap.newlines > 1 and not closes))
            opens = k == 0 or self.tokens[k - 1] in ("(", "[", "{")
            for j, (comment, apart) in enumerate(rows):
                if (apart or (gap.blank and j == 0)) and (j > 0 or not opens):
                    yield ""
                if comment:
                    yield comment
