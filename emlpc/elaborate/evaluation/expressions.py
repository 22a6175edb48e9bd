"""The rule for each kind of expression, and the table of them that an `Evaluator` is given."""

from collections.abc import Callable, Sequence
from typing import Any

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation import calls, pipelines
from emlpc.elaborate.evaluation.bulk import all_at_once
from emlpc.elaborate.evaluation.evaluator import STEPS_PER_EXPRESSION, Evaluator, Rules
from emlpc.elaborate.functions import linalg, operators
from emlpc.elaborate.functions.subscripts import subscript
from emlpc.elaborate.names.lookup import resolve
from emlpc.elaborate.state.scopes import Context, Scope, Variable
from emlpc.elaborate.state.session import Silent
from emlpc.elaborate.state.values import (
    POISON,
    Value,
    as_condition,
    as_list,
    describe,
    is_matrix,
    is_nested,
    poisoned,
)
from emlpc.ir.typed import Elements, Node
from emlpc.syntax import tree

STEPS_PER_LOOP = 100


def _name(run: Evaluator, name: tree.Name, context: Context) -> Value:
    scope: Scope | None = context.scope
    bindings = None
    while scope and not (bindings := scope.names.get(name.text)):
        scope = scope.parent
    if bindings and type(found := bindings[0]) is Variable and found.since <= name.span.start:
        return found.value  # the usual case inside a loop or a function
    run.steps += 3 * STEPS_PER_EXPRESSION
    return calls.invoke(run, resolve(run, name, None, context), [], name.span, context)


def _items(run: Evaluator, expr: tree.Items | tree.Listing, context: Context) -> Value:
    items = [run.evaluate(item, context) for item in expr.items]
    return POISON if poisoned(items) else items


def _comprehension(run: Evaluator, expr: tree.Comprehension, context: Context) -> Value:
    run.require(Limit.DEPTH, len(expr.clauses), "this comprehension")
    items: list[Value] = []
    _loop(run, expr, 0, context._replace(scope=context.scope.child()), items)
    return items


def _loop(run: Evaluator, expr: tree.Comprehension, k: int, context: Context, items: list[Value]) -> None:
    """Run the clauses from the k-th on. The first item with an error ends the whole comprehension."""
    if k == len(expr.clauses):
        items.append(_unless_poison(run.evaluate(expr.item, context)))
        return
    clause = expr.clauses[k]
    if clause.name is None:
        if _unless_poison(run.expect(as_condition, clause.value, context)):
            _loop(run, expr, k + 1, context, items)
        return
    values = _unless_poison(run.expect(lambda value: _iterable(run, value), clause.value, context))
    run.spend(STEPS_PER_LOOP + len(values))
    names, variable = context.scope.names, Variable(clause.name, None)
    shadowed = names.get(clause.name.text, [])
    names[clause.name.text] = [variable]
    for done, value in enumerate(values):
        variable.value = value
        _loop(run, expr, k + 1, context, items)
        if done == 0:
            if (rest := all_at_once(run, expr, k, values[1:], context)) is not None:
                items += rest
                break
            start = run.steps  # the rate is measured from here: the first pass fills what is remembered
        if run.steps > min(start + run.most_steps // 20, run.most_steps):
            expected = run.steps + (run.steps - start) * (len(values) - 1 - done) // max(done, 1)
            run.require(Limit.STEPS, expected, "at its rate so far, this comprehension")
    names[clause.name.text] = shadowed


def _iterable(run: Evaluator, value: Value) -> Sequence[Value]:
    return linalg.to_lists(run, value) if is_matrix(value) else as_list(value)


def _unless_poison(value: Value) -> Value:
    if value is POISON:
        raise Silent
    return value


def _conditional(run: Evaluator, expr: tree.Conditional, context: Context) -> Value:
    for value, condition in zip(expr.values, expr.conditions, strict=False):
        if _unless_poison(run.expect(as_condition, condition, context)):
            return run.evaluate(value, context)
    return run.evaluate(expr.values[-1], context)


def _unary(run: Evaluator, expr: tree.Unary, context: Context) -> Value:
    if expr.operator.text == "not":
        return not _unless_poison(run.expect(as_condition, expr.operand, context))
    operand = _unless_poison(run.evaluate(expr.operand, context))
    if isinstance(operand, Node):
        return pipelines.signed(run, expr, operand, context)
    return operators.signed(run, expr.operator.text, operand)


def _chain(run: Evaluator, expr: tree.Chain, context: Context) -> Value:
    first = expr.operators[0].text
    if first in ("and", "or"):
        for operand in expr.operands:
            if _unless_poison(run.expect(as_condition, operand, context)) == (first == "or"):
                return first == "or"
        return first == "and"
    if first in operators.COMPARISONS:
        left = _unless_poison(run.evaluate(expr.operands[0], context))
        for operator, operand in zip(expr.operators, expr.operands[1:], strict=True):
            right = _unless_poison(run.evaluate(operand, context))
            if not operators.compare(run, operator.text, left, right):
                return False
            left = right
        return True
    if first == ">>" and len(expr.operators) > 1:
        raise Fault(Code.SYNTAX, "`>>` does not chain", "write `(A >> B) >> C` or `A >> (B >> C)`")
    return _arithmetic(run, expr, [run.evaluate(operand, context) for operand in expr.operands], context)


def _arithmetic(run: Evaluator, expr: tree.Chain, operands: list[Value], context: Context) -> Value:
    if poisoned(operands):
        return POISON
    left = operands[0]
    of_reps = type(left) is Rep and all(type(rep) is Rep for rep in operands)
    if of_reps and all(operator.text == "+" for operator in expr.operators):
        return operators.direct_sum(run, operands)  # at once, or a long sum would take quadratic time
    for k, operator in enumerate(expr.operators, 1):
        right = operands[k]
        try:
            if type(left) is Node or type(right) is Node:
                left = pipelines.binary(run, operator.text, left, right, _operation_span(expr, k), context)
            else:
                left = operators.binary(run, operator.text, left, right)
        except Fault as fault:
            return run.fail(fault, _operation_span(expr, k), context)
    return left


def _operation_span(expr: tree.Chain, k: int) -> Span:
    """The k-th operator with the operand on each side of it."""
    return Span(expr.span.source, expr.operands[k - 1].span.start, expr.operands[k].span.end)


def _index(run: Evaluator, expr: tree.Index, context: Context) -> Value:
    subscripts = [run.evaluate(part, context) for part in expr.subscripts]
    if isinstance(expr.base, tree.Name | tree.Call) and len(subscripts) == 1:
        base, picked = calls.call_with_factor(run, expr.base, subscripts[0], expr.span, context)
        if picked:
            return base
    else:
        base = run.evaluate(expr.base, context)
    if poisoned([base, *subscripts]):
        return POISON
    if isinstance(base, Node):
        return pipelines.sliced(run, base, subscripts, expr.span, context)
    return subscript(run, base, subscripts)


def _slice(run: Evaluator, expr: tree.Slice, context: Context) -> Value:
    bounds = [bound and run.evaluate(bound, context) for bound in (expr.start, expr.stop, expr.step)]
    return POISON if poisoned(bounds) else slice(*bounds)


def _attribute(run: Evaluator, expr: tree.Attribute, context: Context) -> Value:
    base, name = _unless_poison(run.evaluate(expr.base, context)), expr.name.text
    if name == "T" and isinstance(base, Rep):
        run.spend(operators.STEPS_PER_SUMMAND * len(base.terms))
        return base.dual
    if name == "T" and isinstance(base, Node):
        return pipelines.transposed(run, base, expr.span, context)
    if name == "T" and (is_matrix(base) or is_nested(base)):
        matrix = linalg.as_matrix(base, run)
        linalg.pay_copy(run, matrix)
        return matrix.T
    hint = "the only attribute is `.T`, of a matrix or a rep"
    if name == "T" and type(base) is int:
        hint = f"`.T` binds tighter than `**`: write `(V**{base}).T`"
    if name in ("size", "dim", "shape"):
        hint = "write `size(A)` for a rep, and `len(M)` for a matrix or a list"
    if isinstance(base, Elements):
        hint = f"a set is an argument of layers: `count({base.name})`, `source(x, Bond)`, `offsets(Bond)`"
    raise Fault(Code.OPERAND, f"{describe(base)} has no `.{name}`", hint)


def _shared(run: Evaluator, expr: tree.Shared, context: Context) -> Value:
    hint = "in a model or a layer, write `let net = shared { ... }`, and then `net(x)`"
    raise Fault(Code.OPERAND, "a `shared` stack is not a value", hint)


_BY_TYPE: dict[type, Callable[[Evaluator, Any, Context], Value]] = {
    tree.Name: _name,
    tree.Literal: lambda run, expr, context: expr.value,
    tree.Parenthesised: lambda run, expr, context: run.evaluate(expr.inner, context),
    tree.Items: _items,
    tree.Listing: _items,
    tree.Comprehension: _comprehension,
    tree.Conditional: _conditional,
    tree.Unary: _unary,
    tree.Chain: _chain,
    tree.Call: calls.call,
    tree.Index: _index,
    tree.Slice: _slice,
    tree.Attribute: _attribute,
    tree.Shared: _shared,
    tree.Pipeline: pipelines.pipeline,
}
RULES = Rules(_BY_TYPE, calls.call, calls.definition)
