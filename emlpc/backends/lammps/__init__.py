"""An interatomic potential for a stock LAMMPS: a pair style that it loads as a plugin, and a KIM model.

A rank is given its own atoms and ghosts of those around them, and returns its own atoms' energy with its
derivatives. `locality.py` checks that a model allows this. `shells.py` rewrites its block graph twice: for
the pair style, whose ranks exchange features between layers (`exchange.py`), and for the KIM API, in which
they cannot. `target.py` prints both as one C file. `rank.c` lists the edges and runs it, for `pair.cpp` and
for `kim.c`.
"""
