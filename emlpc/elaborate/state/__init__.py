"""What every other part of the elaborator reads and writes. Nothing here evaluates anything.

`values.py` has the results of expressions, and `scopes.py` the bindings of names and the context of an
expression. A `Session` (`session.py`, the place to start) is one run: it reads source through `files.py`,
counts steps against the limits, and collects diagnostics, whose hints come from `suggestions.py`.
"""
