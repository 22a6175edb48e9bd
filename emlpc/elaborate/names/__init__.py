"""From the text of a program to what each name in it stands for, without evaluating anything.

`modules.py` reads a file and its imports into scopes, and `lookup.py` (the place to start) finds the binding
of a name in them. `arguments.py` matches a call with the parameters of that binding. `placement.py`,
`cycles.py` and `survey.py` find the errors that need no values, and `index.py` answers an editor.
"""
