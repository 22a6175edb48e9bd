from math import prod

import numpy as np

from emlpc.diagnostics import Code, Fault
from emlpc.solve.action import Margins, action, along_axes, along_axis, kappas


def invariant_rows(atoms):
    sizes = [atom.size for atom in atoms]
    size = prod(sizes)
    actions = [action(atom) for atom in atoms]
    blocks = [np.zeros((size, size))]
    for k, kappa in enumerate(kappas(atoms[0].group)):
        x, y = np.eye(size), np.zeros((size, size))
        for axis, a in enumerate(actions):
            if a.moves[k] is not None:
                y = y + along_axis(a.moves[k], prod(sizes[axis + 1 :]), x + kappa * y)
        blocks.append(y.T)
    _, values, rows = np.linalg.svd(np.concatenate(blocks), full_matrices=False)
    margins = Margins.of(atoms)
    if ((values > margins.noise) & (values < margins.floor)).any():
        raise Fault(Code.UNCERTIFIED, "no clear gap", hint="add `tolerance 1e-3` to the group")
    changes = [None if a.change is None else np.linalg.inv(a.change) for a in actions]
    return np.linalg.qr(along_axes(changes, sizes, rows[values <= margins.noise].conj()).T)[0].T
