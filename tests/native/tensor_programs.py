"""Compiling and calling a few tensors that are written by hand, with no model."""

from unittest.mock import patch

import numpy as np

from emlpc.ir import tensors as t
from emlpc.loops.plan.simplify import simplified
from emlpc.native.function import Function


def argument(name, *shape, index=False):
    return t.Tensor(t.Argument(name), (), shape, t.DType.INDEX if index else t.DType.REAL)


def compiled(results, target_sets, dtype):
    return Function(simplified(results, noisy=False), target_sets, dtype)


def called(function, given, sizes, threads=1):
    """The results on that many threads, however little work there is, from a workspace full of NaN."""
    with (
        patch.object(Function, "threads", lambda *_: threads),
        patch.object(Function, "workspace", lambda self, size: np.full(size, np.nan, self.dtype)),
    ):
        return function(given, sizes)
