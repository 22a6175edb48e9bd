"""Applying layers: `|>`, `repeat`, `residual`, `shared`, arithmetic on values, and users' own layers."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault, Label, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation import bodies
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.functions.builtins import Builtin, Given
from emlpc.elaborate.functions.operators import misuse
from emlpc.elaborate.functions.subscripts import coordinates
from emlpc.elaborate.state.scopes import Context, Naming, Stack
from emlpc.elaborate.state.session import Silent
from emlpc.elaborate.state.values import (
    POISON,
    Value,
    as_count,
    as_nodes,
    describe,
    holds_nodes,
    nodes_in,
    poisoned,
    shorten,
    spell,
)
from emlpc.ir.graphs import in_order
from emlpc.ir.typed import Node, Place, PortType
from emlpc.layers import arithmetic, matrices, transpose
from emlpc.layers.interface import Input
from emlpc.layers.slices import slice_value
from emlpc.syntax import tree

_NOWHERE = Place("")
_READING_THE_GRAPH = ("grad", "stress", "data")
_NOT_GIVING_R = ("couple", "convolve", "normal")  # one picks summands of R, and the others choose the set
_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}


def place(run: Evaluator, callee: str, span: Span, context: Context) -> Place:
    """Count a layer, and name it."""
    name = _naming(run, context, callee).fresh(callee)
    run.layers += 1
    run.require(Limit.LAYERS, run.layers, "this model")
    return Place(name, *context.locate(span))


def _naming(run: Evaluator, context: Context, callee: str) -> Naming:
    if context.naming is None:
        hint = "apply it in a model's `let` or `output`, or in a `layer`"
        raise Fault(Code.OPERAND, f"`{callee}` is a layer, and cannot be applied here", hint)
    return context.naming


def stand_in(run: Evaluator, known: PortType) -> Node:
    """A node in place of a faulty value whose type is known, so that what follows can be checked."""
    run.failures += 1
    return Node(Input(), (), known.rep, _NOWHERE, per=known.per, point=known.point)


def apply_layer(
    run: Evaluator,
    layer: Builtin,
    positional: list[Value],
    keywords: dict[str, Value],
    span: Span,
    context: Context,
) -> Value:
    arguments = dict(zip(layer.signature.positional, positional, strict=False)) | keywords
    values = [*positional, *keywords.values()]
    if not poisoned(values):
        reps = (value.rep if isinstance(value, Node) else value for value in values)
        run.spend(sum(10 * len(rep.terms) for rep in reps if isinstance(rep, Rep)))
        try:
            result = layer.function(*_hidden_arguments(run, layer, span, context), *positional, **keywords)
            for node in nodes_in(result):
                require_countable(node.rep)
            return result
        except Fault as fault:
            # Past an earlier error, the graph no longer tells what a value is computed from.
            if not (layer.name in _READING_THE_GRAPH and _follows_error(nodes_in([*arguments.values()]))):
                run.fail(fault, span, context)
    known = _type_despite_error(run, layer, arguments)
    return stand_in(run, known) if known else POISON


def _hidden_arguments(run: Evaluator, layer: Builtin, span: Span, context: Context) -> list[Value]:
    """What a typing rule takes before the program's arguments."""
    if layer.gives_set:  # it has no weights to name, so it may stand anywhere
        where = Place(_set_name(span, context), *context.locate(span))
    else:
        where = place(run, layer.name, span, context)
    return [where, run.view(context, layer.name).group] if layer.takes_group else [where]


def _set_name(call: Span, context: Context) -> str:
    """What messages call a computed set: the name that its statement gives it, or else the call's text."""
    if context.naming and call in context.naming.statements:
        return context.naming.statements[call]
    return shorten(" ".join(re.sub("#.*", "", call.text).split()), 60)


def _type_despite_error(run: Evaluator, layer: Builtin, arguments: dict[str, Value]) -> PortType | None:
    """The type of a layer that has failed, if its argument `R` and its values' one set leave no doubt."""
    rep = arguments.get("R")
    if layer.name in _NOT_GIVING_R or not isinstance(rep, Rep) or not rep:
        return None
    if any(summand.is_complex for _, summand in rep.terms):
        return None
    sets = {node.per for node in nodes_in([*arguments.values()])} - {None}
    if len(sets) == 1:
        return PortType(rep, per=sets.pop())
    if sets or (run.has_sets and poisoned([*arguments.values()])):
        return None
    return PortType(rep)


def require_countable(rep: Rep) -> None:
    """Refuse a value with too many copies to store, even with one number in each."""
    Limit.DENSE_BYTES.check(4 * rep.copies, "one sample of this value")


def _follows_error(nodes: Iterable[Node]) -> bool:
    return any(node.place is _NOWHERE for node in in_order(nodes))


def binary(run: Evaluator, operator: str, left: Value, right: Value, span: Span, context: Context) -> Node:
    if operator == "@" and type(left) is type(right) is Node:
        return matrices.matmul(place(run, "matmul", span, context), left, right)
    if operator not in _OPERATIONS or not all(type(side) in (Node, int, float) for side in (left, right)):
        raise misuse(operator, left, right)
    return arithmetic.binary(place(run, _OPERATIONS[operator], span, context), operator, left, right)


def signed(run: Evaluator, expr: tree.Unary, x: Node, context: Context) -> Node:
    return arithmetic.negate(place(run, "negate", expr.span, context), x) if expr.operator.text == "-" else x


def transposed(run: Evaluator, x: Node, span: Span, context: Context) -> Node:
    run.spend(10 * len(x.rep.terms))
    return transpose.transposed(place(run, "transpose", span, context), x)


def sliced(run: Evaluator, x: Node, subscripts: Sequence[Value], span: Span, context: Context) -> Node:
    start, stop = coordinates(x, subscripts)
    run.spend(10 * len(x.rep.terms))
    return slice_value(place(run, "slice", span, context), x, start, stop)


def pipeline(run: Evaluator, expr: tree.Pipeline, context: Context) -> Value:
    head = run.evaluate(expr.head, context)
    if holds_nodes(head):  # a stage is at least one layer, unless it does nothing
        run.require(Limit.LAYERS, len(expr.stages), "this pipeline")
    return _stages(run, expr.stages, Given(head, expr.head.span), context)


def _stages(run: Evaluator, stages: Sequence[tree.Stage], given: Given, context: Context) -> Value:
    for stage in stages:
        try:
            value = _stage(run, stage, given, context)
        except (Fault, Silent, OverflowError) as error:
            value = run.recover(error, stage.span, context)
        if run.index:
            run.index.record_value(stage.span, value)
        given = Given(value, stage.span)
    return given.value


def _stage(run: Evaluator, stage: tree.Stage, given: Given, context: Context) -> Value:
    match stage:
        case tree.Repeat():
            count = run.expect(as_count, stage.count, context)
            if count is POISON:
                return _stages(run, stage.stages, Given(POISON, stage.span), context)
            if holds_nodes(given.value):
                run.require(Limit.LAYERS, run.layers + count, "this model")
            run.spend(30 * count * len(stage.stages))
            for _ in range(count):
                failures = run.failures
                given = Given(_stages(run, stage.stages, given, context), stage.stages[-1].span)
                if run.failures > failures or given.value is POISON:
                    break
            return given.value
        case tree.Residual():
            x = given.value if given.value is POISON else _carried(run, given.value)
            y = _stages(run, stage.stages, given, context)
            if poisoned([x, y]):
                return x
            return _residual(run, x, as_nodes(y), stage.span, context)
    return run.rules.call(run, stage, context, given)


def _carried(run: Evaluator, value: Value) -> Node | list[Node]:
    """A value or a list of them, at a cost for each."""
    carried = as_nodes(value)
    run.spend(len(carried) if isinstance(carried, list) else 0)
    return carried


def _residual(run: Evaluator, x: Value, y: Value, span: Span, context: Context) -> Value:
    """`x` plus `y`, which the stack made of it. Lists are added item by item."""
    before, after = nodes_in(x), nodes_in(y)
    if type(x) is not type(y) or len(before) != len(after):
        message = f"a `residual` stack must give back {describe(x)}, but this gives {describe(y)}"
        raise Fault(Code.UNPACK, message, "make its last layer `return` as many values as the stack is given")
    sums = [
        arithmetic.residual(place(run, "residual", span, context), given, made)
        for given, made in zip(before, after, strict=True)
    ]
    return sums if isinstance(x, list) else sums[0]


def apply_shared(
    run: Evaluator, stack: Stack, given: Given, span: Span, caller: Context, inner: Context
) -> Value:
    """Every application replays the same names, and so has the same weights."""
    name = stack.name.text
    if given.keyword:
        raise Fault(Code.ARGUMENTS, f"`{name}` has no parameter `{given.keyword.text}`", f"write `{name}(x)`")
    if given.value is not POISON:
        x = _carried(run, given.value)
        reps = [node.rep for node in x] if isinstance(x, list) else x.rep
        first, where = stack.first = stack.first or (reps, span)
        if reps != first:
            message = f"the weights of `{name}` are for `{spell(first)}`, but this is `{spell(reps)}`"
            hint = "use a `layer`, which has new weights at each call"
            if isinstance(first, Rep) and isinstance(reps, Rep):
                hint = f"map it with `linear({first})` first, or {hint}"
            other = Label(where, f"first applied here, to `{spell(first)}`")
            return run.fail(Fault(Code.REP_MISMATCH, message, hint), span, caller, other)
    return _stages(run, stack.stages, Given(given.value, stack.stages[0].span), inner)


def apply_definition(run: Evaluator, layer: tree.Layer, context: Context) -> Value:
    """`context` holds the arguments."""
    naming = Naming(_naming(run, context, layer.name.text).fresh(layer.name.text))
    context = context._replace(scope=context.scope.child(layer.body), naming=naming)
    result = POISON
    for member in layer.body:
        match member:
            case tree.Statement(keyword=tree.Word(text="return")):
                result = run.expect(partial(_carried, run), member.value, context)
            case _:
                bodies.declare_local(run, member, context)
    return result
