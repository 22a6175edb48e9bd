"""How long a job is, and so how much compilation it repays.

A job's length is the count of numbers in the model's blocks, over all its calls. A number takes about 1 ns.
"""

from collections.abc import Mapping
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import BlockGraph, Couple
from emlpc.ir.sets import Lattice

# `brief` code has no tables. Nor has `compact` code, which also loops over each coupling's non-zeros.
Effort: TypeAlias = Literal["full", "brief", "compact"]

_LONG_JOB = 2**27
_MANY_TERMS, _MOST_TERMS = 500, 2**14  # in the couplings; beyond the second, most are not written out anyway
_FOR_EACH_TERM = 2**18  # numbers; compact code loses on them about a tenth of that term's time to compile


def numbers_in(graph: BlockGraph, samples: float, rows: Mapping[str, float]) -> float:
    """Count the numbers in all the blocks of some samples, which together have these `rows` in each set."""
    cells = {name: samples * prod(one.sizes) for name, one in graph.sets.items() if isinstance(one, Lattice)}
    counts = {**cells, **rows}
    return float(sum(x.shape.size * counts.get(per or "", samples) for x, per in block_sets(graph).items()))


def effort_for(graph: BlockGraph, numbers: float) -> Effort:
    tensors = (x.op.tensor for x in graph.blocks if isinstance(x.op, Couple) and x.op.tensor is not None)
    terms = min(sum(map(np.count_nonzero, tensors)), _MOST_TERMS)
    if terms >= _MANY_TERMS and numbers < _LONG_JOB + _FOR_EACH_TERM * terms:
        return "compact"
    return "brief" if numbers < _LONG_JOB else "full"
