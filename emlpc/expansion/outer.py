"""Putting the blocks of a tensor product of two values in the product's own order."""

from collections.abc import Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value
from emlpc.ir.blocks import Block


def in_outer_order(
    b: Builder, left: Rep, right: Rep, parts: Mapping[tuple[Summand, Summand], Block]
) -> Value:
    """The value of the rep `left * right`, from a block for each pair of kinds, with the copies (i, j).

    Several pairs may give one kind, as `V*Scalar` and `Scalar*V` do, and their copies then interleave.
    """
    Limit.TUPLES.check(left.copies * right.copies, "pairing every two copies")
    left_numbers, right_numbers = copy_numbers(left), copy_numbers(right)
    numbers: dict[Summand, list[Array]] = {}  # of the result's copies in the written order, by kind
    for first, second in parts:
        pairs = np.add.outer(left_numbers[first] * right.copies, right_numbers[second])
        numbers.setdefault((first * second).kind, []).append(pairs.ravel())
    joined = b.collect((first * second, block) for (first, second), block in parts.items())
    return {kind: b.take(z, np.argsort(np.concatenate(numbers[kind]))) for kind, z in joined.items()}


def copy_numbers(rep: Rep) -> dict[Summand, Array]:
    """For each kind, where its copies stand among all of the rep's."""
    runs: dict[Summand, list[Array]] = {}
    start = 0
    for copies, summand in rep.terms:
        runs.setdefault(summand.kind, []).append(start + np.arange(copies))
        start += copies
    return {kind: np.concatenate(numbers) for kind, numbers in runs.items()}
