"""A record behaves as the frozen dataclass that it stands for."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import pytest

from emlpc.ir.records import record


def instances(define, **options):
    @define(**options)
    class Empty:
        note: str = field(default="", compare=False, repr=False, kw_only=True)

    @define(**options)
    class One(Empty):
        x: float

    @define(**options)
    class Two(One):
        y: tuple = ()

    @define(**options)
    class Twin(One):
        pass

    ones = [One(1), One(1.0, note="a"), One(2), Twin(1)]
    return [Empty(), Empty(note="b"), *ones, Two(1), Two(1, (2,)), replace(Two(1), y=(2,)), (1,)]


@pytest.mark.parametrize("options", [{}, {"eq": False}, {"slots": True}])
def test_it_compares_hashes_and_prints_as_a_frozen_dataclass(options):
    ours, theirs = instances(record, **options), instances(partial(dataclass, frozen=True), **options)
    assert list(map(repr, ours)) == list(map(repr, theirs))
    for (a, c), (b, d) in product(zip(ours, theirs, strict=True), repeat=2):
        assert (a == b) == (c == d)
        assert a != b or hash(a) == hash(b)
