"""Source text to an immutable syntax tree."""

from emlpc.syntax.parser import parse, parse_expression, parse_leniently
from emlpc.syntax.source import read_source, text_source

__all__ = ["parse", "parse_expression", "parse_leniently", "read_source", "text_source"]
