"""The language reference names all that the language has."""

import re
from pathlib import Path

from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.names.lookup import BUILTINS
from tests.elaborate.programs import errors

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "language.md").read_text(encoding="utf-8")


def test_every_builtin_is_in_a_table():
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", REFERENCE, re.M))
    assert set(BUILTINS) <= set(re.findall(r"`(\w+)[`(]", first_cells))


def test_the_limits_are_as_listed():
    listed = re.findall(r"^\| `(--max-[a-z-]+)` \| ([\d,]+) ", REFERENCE, re.M)
    assert listed == [(limit.flag, f"{limit.default:,}") for limit in Limit]


def test_exactly_the_listed_words_are_reserved():
    reserved, contextual = (
        re.findall(r"\w+", line) for line in re.findall(r":\n((?:`\w+`[ .])+)\n", REFERENCE)
    )
    grammar = (ROOT / "grammar" / "emlp.lark").read_text(encoding="utf-8")
    assert sorted(reserved + contextual) == sorted(re.findall(r'^[A-Z]+: "([a-z]+)"', grammar, re.M))
    assert [word for word in reserved + contextual if errors(f"let {word} = 1 let b = {word}")] == reserved
