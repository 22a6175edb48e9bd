"""Trained models of other programs, as emlpc's own.

Input: a file of Nequix, SevenNet or MACE. Output: a model, whose source was written for it, and its weights.

    file ─→ arrays and settings ─→ `Foreign` ─→ source ─→ typed graph ─→ weights
            archives.py            nequix.py    sources.py               conventions.py
            pickles.py             sevennet.py
                                   mace.py

Start at `importing.py`. A family's file fills in its template, the `.emlp.in` of its name, and lists its
weights by the template's layers. It keeps to e3nn's conventions, and `conventions.py` converts those.
"""

from emlpc.importers.importing import import_model

__all__ = ["import_model"]
