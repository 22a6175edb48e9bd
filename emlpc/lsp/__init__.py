"""The language server. It needs the `lsp` extra.

The input is an editor's messages, and the output diagnostics, hovers, completions and quick fixes. Start at
`server.py`, which has a handler for each message. A `Document` answers from the elaborator's `Index`, and
`checker.py` finds the warnings, which need solves, in a process that a later edit can stop.
"""
