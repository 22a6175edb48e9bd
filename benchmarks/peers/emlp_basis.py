"""One basis from emlp 1.0.3, timed: `python -m benchmarks.peers.emlp_basis GROUP P Q` solves `T(P, Q)`."""

import json
import sys
from time import perf_counter

import numpy as np
from emlp import groups
from emlp.reps import T

GROUPS = {
    "O(1,3)": groups.O13,
    "Sp(2)": lambda: groups.Sp(2),
    "SU(3)": lambda: groups.SU(3),
    "S(6)": lambda: groups.S(6),
    "Z(64)": lambda: groups.Z(64),
}


def dimension(group, p, q):
    return np.asarray(T(p, q)(group).equivariant_basis()).shape[1]


if __name__ == "__main__":
    name, p, q = sys.argv[1:]
    dimension(groups.SO(2), 1, 1)  # starts JAX
    group = GROUPS[name]()
    start = perf_counter()
    found = dimension(group, int(p), int(q))
    print(json.dumps({"dimension": found, "seconds": perf_counter() - start}))
