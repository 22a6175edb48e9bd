"""Compiling and calling a few tensors that are written by hand, with no model."""

from unittest.mock import patch

import numpy as np

from emlpc.ir import tensors as t
from emlpc.loops.plan.simplify import simplified
from emlpc.native import compiled as native
from emlpc.native.function import Function

UNSAFE = ("-funsafe-math-optimizations",)


def add_flags(monkeypatch, *flags):
    """Put flags after the engine's own, so that they hold as in a user's build of the C target."""
    for name in "QUICKLY", "THOROUGHLY":
        monkeypatch.setattr(native, name, (*getattr(native, name), *flags))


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
