"""The `emlpc` command: from arguments to results on standard output, and diagnostics on standard error.

Start at `main.py`. It imports the module of the subcommand, whose `configure` declares the flags and whose
`run` does the work and gives the exit status. `check.py` is a short one, and `options.py` has shared flags.
"""
