"""What MACE asks of cuEquivariance's kernels: in emlpc's fused form, and with that library's own descriptors.

    python -m benchmarks.fused_counts

It needs no GPU, and runs nothing. FLOPs are the library's count, and bytes are those of each call's arrays.
"""

import os
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from benchmarks.timing import print_table


class Counts(NamedTuple):
    calls: int
    flops: int
    bytes: int


def _calls(jaxpr: Any) -> Iterator[Counts]:
    for equation in jaxpr.eqns:
        for inner in jaxprs_in_params(equation.params):
            yield from _calls(inner)
        polynomial = equation.params.get("polynomial")
        if polynomial and any(operand.ndim for operand in polynomial.operands):  # harmonics have no channels
            arrays = [x.aval for x in (*equation.invars, *equation.outvars)]
            flops = polynomial.unsymmetrize_for_identical_operands().flop(max(x.shape[0] for x in arrays))
            yield Counts(1, flops, sum(prod(x.shape) * x.dtype.itemsize for x in arrays))


def counts(function: Callable[..., Any], *args: Any) -> Counts:
    """The totals of the calls that are left when JAX has dropped what no result needs."""
    jaxpr = jax.make_jaxpr(function)(*args).jaxpr
    return Counts(*map(sum, zip(*_calls(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]), strict=True)))


def compared(frames: int, width: int, step: bool) -> tuple[Counts, Counts]:
    """emlpc's and the library's: for energies and forces, or for a `step`'s gradient of a loss on both."""
    from benchmarks import own_mace
    from benchmarks.peers import cue_mace
    from benchmarks.structures import molecules

    batch = (molecules(None) * frames)[:frames]
    objectives = own_mace.objective(batch, "", width, 1.0), cue_mace.objective(batch, "naive", width)
    ours, theirs = (counts(jax.grad(loss) if step else loss, *args) for loss, *args in objectives)
    return ours, theirs


def main() -> None:
    os.environ["EMLPC_FORM"] = "fused"
    rows = (
        [work, name, found.calls, f"{found.flops / 1e9:.3f}", f"{found.bytes / 1e6:,.1f} MB"]
        for work, step in (("energies and forces", False), ("the gradient of a loss on both", True))
        for name, found in zip(("emlpc", "cuEquivariance"), compared(32, 128, step), strict=True)
    )
    print_table(["MACE at 128 copies, 32 molecules", "descriptors", "kernel calls", "GFLOP", "bytes"], rows)


if __name__ == "__main__":
    main()
