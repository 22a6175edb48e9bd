"""Prints the numbers of escnn's steerable kernels. It is a script, as escnn needs an older NumPy than JAX."""

import json
import sys
from importlib import import_module
from itertools import product

sys.modules["jax"] = None  # a package that escnn uses would try to import it
gspaces, nn = import_module("escnn.gspaces"), import_module("escnn.nn")

# Each group's space, and the names there of `V` and `Harmonic(2)`.
GROUPS = {
    "C(8)": (gspaces.rot2dOnR2(8), (1,), (2,)),
    "D(6)": (gspaces.flipRot2dOnR2(6), (1, 1), (1, 2)),
    "SO(2)": (gspaces.rot2dOnR2(-1), (1,), (2,)),
    "O(2)": (gspaces.flipRot2dOnR2(-1), (1, 1), (1, 2)),
    "SO(3)": (gspaces.rot3dOnR3(), (1,), (2,)),
    "O(3)": (gspaces.flipRot3dOnR3(), (1, 1), (0, 2)),
}

found = []
for group, (space, vector, harmonic) in GROUPS.items():
    reps = {"Scalar": space.trivial_repr, "V": space.irrep(*vector), "Harmonic(2)": space.irrep(*harmonic)}
    reps |= {} if "O" in group else {"Regular": space.regular_repr}
    axes = space.dimensionality
    for x, y, (support, most) in product(reps, list(reps)[1:], [(3, 2), (5, 3), (7, 4)][: 5 - axes]):
        convolution = (nn.R2Conv if axes == 2 else nn.R3Conv)(
            *(nn.FieldType(space, [reps[name]]) for name in (x, y)),
            support,
            bias=False,
            initialize=False,
            recompute=True,
            frequencies_cutoff=lambda radius, most=most: min(most, 2 * radius),
        )
        found.append([[group, x, y, support, most, axes], convolution.weights.numel()])
print(json.dumps(found))
