"""A long loop over plain arithmetic, for all its items at once: `[(i + 1) % n for i in range(10**6)]`.

The result is exactly what the evaluator would give. Anything else, errors included, is left to the evaluator.
"""

import operator as python
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.elaborate.functions.operators import ARITHMETIC, ORDERINGS
from emlpc.elaborate.names.lookup import find
from emlpc.elaborate.state.scopes import Context, Definition, Variable
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import LISTS, Value
from emlpc.syntax import tree

WORTH_IT_FROM = 32  # items
STEPS_PER_PASS = 40
ITEMS_PER_STEP = 8
MOST_CALLS = 8  # within one another
EXACT_BELOW = 2**53  # such an integer is the same in int64, in float64 and in Python
_COMPARISONS = {"==": python.eq, "!=": python.ne, **ORDERINGS}

Names = Mapping[str, Array]


class _Unfit(Exception):
    """An expression that cannot be computed in bulk, and needs the evaluator."""


def all_at_once(
    session: Session, expr: tree.Comprehension, k: int, values: Sequence[Value], context: Context
) -> list[Value] | None:
    """The items that the loop of clause k gives over `values`, or None if they must be found one by one."""
    loop, *guards = expr.clauses[k:]
    if len(values) < WORTH_IT_FROM or any(guard.name for guard in guards):
        return None
    assert loop.name
    try:
        column = _array(session, values)
        for guard in guards:
            kept = _Pass(session, context, {loop.name.text: column}, len(column)).condition(guard.value)
            column = column[np.broadcast_to(kept, column.shape)]
        items = _Pass(session, context, {loop.name.text: column}, len(column)).evaluate(expr.item)
    except _Unfit:
        return None
    return np.broadcast_to(items, column.shape).tolist()


def _array(session: Session, values: Sequence[Value]) -> Array:
    """An array of numbers that are all of one type."""
    if isinstance(values, range):
        _require(max(abs(values.start), abs(values.stop), abs(values.step)) < EXACT_BELOW)
        session.spend(len(values) // ITEMS_PER_STEP)
        return values.start + values.step * np.arange(len(values))
    session.spend(len(values))
    _require(set(map(type, values)) in ({int}, {float}, {bool}) and max(map(abs, values)) < EXACT_BELOW)
    return np.array(values)


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


class _Pass:
    """Expressions to arrays of `count` items, or of one that stands for all. Both branches are computed."""

    def __init__(self, session: Session, context: Context, names: Names, count: int, calls: int = 0) -> None:
        self.session, self.context, self.names, self.count, self.calls = session, context, names, count, calls

    def evaluate(self, expr: tree.Syntax) -> Array:
        match expr:
            case tree.Parenthesised(inner=inner):
                return self.evaluate(inner)
            case tree.Literal(value=value):
                return self._number(value)
            case tree.Name(text=text):
                return self.names[text] if text in self.names else self._number(self._constant(expr))
            case tree.Unary(operator=tree.Word(text="not"), operand=operand):
                return ~self.condition(operand)
            case tree.Unary(operator=sign, operand=operand):
                return self._arithmetic("*", np.array([int(f"{sign.text}1")]), self.evaluate(operand))
            case tree.Chain():
                return self._chain(expr)
            case tree.Conditional(values=values, conditions=conditions):
                branches = [self.evaluate(value) for value in values]
                _require(len({branch.dtype for branch in branches}) == 1)
                return np.select([self.condition(test) for test in conditions], branches[:-1], branches[-1])
            case tree.Index(base=tree.Name() as name, subscripts=(subscript,)) if name.text not in self.names:
                items, index = self._constant(name), self.evaluate(subscript)
                _require(
                    isinstance(items, LISTS) and index.dtype.kind == "i" and len(items) <= 4 * self.count
                )
                _require(((-len(items) <= index) & (index < len(items))).all())
                return _array(self.session, items)[index]
            case tree.Call(callee=name) if name.text not in self.names and self.calls < MOST_CALLS:
                return self._call(expr)
        raise _Unfit

    def condition(self, expr: tree.Syntax) -> Array:
        truth = self.evaluate(expr)
        self._pay()
        _require(truth.dtype.kind != "f")
        return truth != 0

    def _pay(self) -> None:
        self.session.spend(STEPS_PER_PASS + self.count // ITEMS_PER_STEP)

    def _number(self, value: Value) -> Array:
        self.session.spend(STEPS_PER_PASS)
        return _array(self.session, [value])

    def _constant(self, name: tree.Name) -> Value:
        """A declared constant is known once the loop's first item has used it."""
        found = find(self.session, name, None, self.context)
        return found.value if isinstance(found, Variable) else self.session.recall((found,), self.context)

    def _chain(self, expr: tree.Chain) -> Array:
        operators = [operator.text for operator in expr.operators]
        if operators[0] in ("and", "or"):
            return reduce(
                python.and_ if operators[0] == "and" else python.or_, map(self.condition, expr.operands)
            )
        operands = map(self.evaluate, expr.operands)
        if set(operators) <= _COMPARISONS.keys():
            truth = np.array([True])
            for operator, (left, right) in zip(operators, pairwise(operands), strict=True):
                self._pay()
                truth = truth & _COMPARISONS[operator](left, right)
            return truth
        result = next(operands)
        for operator, right in zip(operators, operands, strict=True):
            result = self._arithmetic(operator, result, right)
        return result

    def _arithmetic(self, operator: str, left: Array, right: Array) -> Array:
        """Apply an operator, in floats first, where an overflow or a division by zero shows."""
        self._pay()
        whole = "f" not in (left.dtype.kind, right.dtype.kind) and operator != "/"
        _require(operator in (ARITHMETIC if whole else ("+", "-", "*", "/")))
        _require(operator != "**" or (right >= 0).all())
        rough = ARITHMETIC[operator](left.astype(float), right.astype(float))
        _require((np.abs(rough) < EXACT_BELOW).all())
        return ARITHMETIC[operator](left.astype(np.int64), right.astype(np.int64)) if whole else rough

    def _call(self, expr: tree.Call) -> Array:
        callee = find(self.session, expr.callee, len(expr.arguments), self.context)
        if not (isinstance(callee, Definition) and isinstance(function := callee.declaration, tree.Alias)):
            raise _Unfit
        _require(callee.keyword == "let" and len(function.parameters) == len(expr.arguments))
        _require(not any(argument.keyword for argument in expr.arguments))
        pairs = zip(function.parameters, expr.arguments, strict=True)
        names = {parameter.name.text: self.evaluate(argument.value) for parameter, argument in pairs}
        closure = callee.context._replace(view=callee.context.view or self.context.view)
        return _Pass(self.session, closure, names, self.count, self.calls + 1).evaluate(function.value)
