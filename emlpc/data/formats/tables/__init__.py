"""Parsing a table of text, as people and spreadsheets save it."""
