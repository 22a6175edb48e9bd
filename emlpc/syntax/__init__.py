"""Source text to an immutable syntax tree.

The input is a `Source`, and the output a `tree.Module`, with a diagnostic for each syntax error. No name is
resolved and nothing is evaluated here. Start at `tree.py` for the nodes, and at `parser.py`, which runs the
LALR grammar in `emlpc/grammar`. `mistakes.py` and `habits.py` word the errors. `formatter.py` is `emlpc fmt`.
"""

from emlpc.syntax.parser import parse, parse_expression, parse_leniently
from emlpc.syntax.source import read_source, text_source

__all__ = ["parse", "parse_expression", "parse_leniently", "read_source", "text_source"]
