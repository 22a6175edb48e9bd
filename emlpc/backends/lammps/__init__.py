"""An interatomic potential as a KIM portable model, which a stock LAMMPS loads with `pair_style kim`.

A rank is given its own atoms and ghosts of those around them, and returns its own atoms' energy with
its derivatives by all of them. `shells.py` rewrites the block graph to that end, and `target.py`
prints it with the C target. `shells.c` lists the atoms and edges, and `kim.c` is the KIM API's side.
"""
