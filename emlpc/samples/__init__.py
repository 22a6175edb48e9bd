"""From a user's samples, which may hold sets of any size, to the joined arrays that a model takes.

Input: a dict for each sample, and the model's `Interface`. Output: a padded batch, with its edges found.
Start at `batches.py`. `preparing.py` checks one sample, and `edges.py` finds its computed edges.

Built packages carry copies of these files, so they import only NumPy, each other and `ir/sets.py`;
SciPy and vesin are imported when neighbours are first searched for.
"""
