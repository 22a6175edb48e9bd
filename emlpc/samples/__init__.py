"""From a user's samples, which may hold sets of any size, to the joined arrays that a model takes.

Input: a dict or an `ase.Atoms` for each sample, and the model's `Interface`. Output: a batch, with its edges.
Start at `columns.py`, which has the type of checked samples, and then `joining.py`, which uses in turn:

    records.py                        each sample's values by key, joined into raw columns
    checking.py, labels.py, axes.py   the one checker of such columns, which `emlpc/data/` uses too
    periodicity.py                    `pbc`, and the refusal of a crystal whose images the model would not see
    searching.py, edges.py            the computed edges of many samples, and of one
    origins.py                        far points, moved near the origin before they are rounded

Built packages carry copies of those, so they import only NumPy, each other and the plain modules of `ir/`;
SciPy and vesin are imported when a search first needs them. `scaling.py` applies a model's scalers.
"""
