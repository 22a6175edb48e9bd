"""Indexing and slicing lists, strings, matrices and a model's values, as in Python."""

from collections.abc import Sequence

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.functions import linalg
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import (
    LISTS,
    Value,
    as_integer,
    describe,
    is_matrix,
    is_nested,
    shorten,
    spell,
    wrong_kind,
)
from emlpc.ir.typed import Elements, Node


def subscript(session: Session, base: Value, subscripts: Sequence[Value]) -> Value:
    if is_matrix(base) or (is_nested(base) and len(subscripts) == 2):
        return _of_matrix(session, linalg.as_matrix(base, session), *subscripts)
    if isinstance(base, (*LISTS, str)) and len(subscripts) == 1:
        chosen = _chosen(subscripts[0], len(base))
        if isinstance(chosen, int):
            return base[chosen]
        session.spend(len(chosen))
        return base[subscripts[0]]
    hint = ""
    if isinstance(base, Elements):
        hint = "a set's elements have no order; `source(x, Bond)` and `target(x, Bond)` read an edge's ends"
    elif isinstance(base, LISTS):
        hint = "a list takes one index; between two rows of a matrix, a comma may be missing"
    elif isinstance(base, Rep):
        hint = (
            "an index picks a group's factor, and follows a name that depends on the group: `V[0]`, `Det[1]`"
        )
    raise Fault(Code.OPERAND, f"{describe(base)} cannot be indexed in this way", hint)


def coordinates(x: Node, subscripts: Sequence[Value]) -> tuple[int, int]:
    """Where `x[i:j]` or `x[i]` starts and stops, counted from 0."""
    if len(subscripts) > 1:
        hint = "a value has no axis for samples or elements: `x[i:j]` takes coordinates i to j of each"
        raise Fault(Code.OPERAND, f"{describe(x)} takes one index", hint)
    (index,) = subscripts
    if isinstance(index, Node | Elements):
        hint = "`source(x, Bond)` and `target(x, Bond)` give a value at the ends of each edge"
        raise wrong_kind("an integer or a slice", index, hint)
    if isinstance(index, slice) and index.step is not None:
        raise Fault(Code.OPERAND, "a slice of a value has no step", "join several slices with `concat`")
    chosen = _chosen(index, x.rep.size)
    if isinstance(chosen, int):
        return chosen, chosen + 1
    return chosen.start, max(chosen.start, chosen.stop)


def _of_matrix(session: Session, matrix: Value, first: Value, second: Value = slice(None)) -> Value:
    row, column = _chosen(first, matrix.shape[0]), _chosen(second, matrix.shape[1])
    if isinstance(row, int) and isinstance(column, int) and isinstance(matrix, np.ndarray):
        return matrix[row, column].item()
    rows, columns = (range(k, k + 1) if isinstance(k, int) else k for k in (row, column))
    if not rows or not columns:
        raise Fault(Code.BAD_VALUE, "this slice is empty, and a matrix has at least one row and column")
    block = linalg.select(session, matrix, rows, columns)
    if isinstance(row, range) and isinstance(column, range):
        return block
    entries = [entry for line in linalg.to_lists(session, block) for entry in line]
    return entries[0] if isinstance(row, int) and isinstance(column, int) else entries


def _chosen(index: Value, length: int) -> int | range:
    if isinstance(index, slice):
        for bound in (index.start, index.stop, index.step):
            if bound is not None:
                as_integer(bound)
        if index.step == 0:
            raise Fault(Code.BAD_VALUE, "the step of a slice cannot be 0")
        return range(length)[index]
    if not -length <= as_integer(index) < length:
        message = f"there is no item {shorten(spell(index))} among {length}"
        raise Fault(Code.BAD_VALUE, message, f"indices count from 0 to {length - 1}" * (length > 0))
    return index % length
