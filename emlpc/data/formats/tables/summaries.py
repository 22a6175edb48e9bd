"""Refusing the rows of a table that sum up the others, as a spreadsheet's `Total` and `Mean` do.

Such a word may also be data, as for a total eclipse. So a row that says one is refused only if it is the
first to do so and has the sums or means of the rows above, or if it opens or ends the table and no other row
says that word.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import bad_data, quoted
from emlpc.data.formats.tables.cells import TextRows, matches, texts
from emlpc.diagnostics import Fault

_WORDS = "(?:.* |sub-?)?totals?|sums?|mean|average|avg|median|std|stdev|summe|gesamt|mittelwert|somme|moyenne"
_CAPTION = rf"(?:{_WORDS})\.? ?(?::|\(.*\)|(?:of|for|all) .*)?"


@dataclass
class Summaries:
    """This check takes a table's blocks in turn. `captions` are the columns that may hold any text."""

    source: str
    captions: Sequence[int]
    rows: int = 0
    sums: Array | float = 0.0
    said: Counter[str] = field(default_factory=Counter)
    ends: list[tuple[int, str]] = field(default_factory=list)  # the first and last rows' lines and words

    def add(self, block: TextRows, numbers: Sequence[Array]) -> None:
        words = np.full(len(block.lines), "")
        for k in self.captions:
            if (says := matches(block.columns[k], _CAPTION)).any():
                words = np.where(says, texts(block.columns[k]), words)
        found = np.flatnonzero(words != "")
        if self.captions and not self.said:
            above = found[0] if len(found) else len(words)
            with np.errstate(all="ignore"):
                self.sums += np.array([np.nansum(column[:above]) for column in numbers])
            if len(found) and (count := self.rows + above) > 1:
                own = np.array([column[above] for column in numbers])
                close = np.isclose(own, [self.sums, self.sums / count], rtol=1e-3, atol=0).any(0)
                if close.any() and np.all(close | np.isnan(own)):
                    raise self._refusal(block.lines[above], words[above])
        self.said.update(words[found].tolist())
        self.ends = [self.ends[0] if self.ends else (block.lines[0], words[0]), (block.lines[-1], words[-1])]
        self.rows += len(words)

    def finish(self) -> None:
        for line, word in self.ends:
            if self.said[word] == 1 < self.rows:
                raise self._refusal(line, word)

    def _refusal(self, line: int, word: str) -> Fault:
        hint = "delete it, with any others like it; or, if it is a sample, give it another name"
        return bad_data(self.source, f"row {line} says {quoted(word)}, and seems to sum up other rows", hint)
