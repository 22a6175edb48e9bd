"""Applying layers: `|>`, `repeat`, `residual`, `shared`, arithmetic on values, and users' own layers."""

from collections.abc import Iterable, Sequence

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault, Label, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation import bodies
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.functions.builtins import Builtin, Given
from emlpc.elaborate.functions.operators import misuse
from emlpc.elaborate.state.scopes import Context, Naming, Stack
from emlpc.elaborate.state.session import Silent
from emlpc.elaborate.state.values import POISON, Value, as_count, as_node, poisoned
from emlpc.ir.typed import Node, Place, in_order
from emlpc.layers import arithmetic
from emlpc.layers.interface import Input
from emlpc.syntax import tree

_NOWHERE = Place("")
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


def stand_in(run: Evaluator, rep: Rep) -> Node:
    """For a value with an error, whose rep is known anyway: what follows it can still be checked."""
    run.failures += 1
    return Node(Input(), (), rep, _NOWHERE)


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
            return countable(layer.function(place(run, layer.name, span, context), *positional, **keywords))
        except Fault as fault:
            # Past an earlier error, the graph no longer tells what a value is computed from.
            if not (layer.name == "grad" and _follows_error(arguments.values())):
                run.fail(fault, span, context)
    result = arguments.get("R")
    sound = isinstance(result, Rep) and not any(summand.is_complex for _, summand in result.terms)
    return stand_in(run, result) if sound and result else POISON


def countable(node: Node) -> Node:
    """Refuse a value with too many copies to store, even with one number in each."""
    Limit.DENSE_BYTES.check(4 * node.rep.copies, "one sample of this value")
    return node


def _follows_error(nodes: Iterable[Node]) -> bool:
    return any(node.place is _NOWHERE for node in in_order(nodes))


def binary(run: Evaluator, operator: str, left: Value, right: Value, span: Span, context: Context) -> Node:
    if operator not in _OPERATIONS or not all(type(side) in (Node, int, float) for side in (left, right)):
        raise misuse(operator, left, right)
    return arithmetic.binary(place(run, _OPERATIONS[operator], span, context), operator, left, right)


def signed(run: Evaluator, expr: tree.Unary, x: Node, context: Context) -> Node:
    return arithmetic.negate(place(run, "negate", expr.span, context), x) if expr.operator.text == "-" else x


def pipeline(run: Evaluator, expr: tree.Pipeline, context: Context) -> Value:
    head = run.evaluate(expr.head, context)
    if type(head) is Node:  # a stage is at least one layer, unless it does nothing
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
            if type(given.value) is Node:
                run.require(Limit.LAYERS, run.layers + count, "this model")
            run.spend(30 * count * len(stage.stages))
            for _ in range(count):
                failures = run.failures
                given = Given(_stages(run, stage.stages, given, context), stage.stages[-1].span)
                if run.failures > failures or given.value is POISON:
                    break
            return given.value
        case tree.Residual():
            x = given.value if given.value is POISON else as_node(given.value)
            y = _stages(run, stage.stages, given, context)
            if poisoned([x, y]):
                return x
            return arithmetic.residual(place(run, "residual", stage.span, context), x, as_node(y))
    return run.rules.call(run, stage, context, given)


def apply_shared(
    run: Evaluator, stack: Stack, given: Given, span: Span, caller: Context, inner: Context
) -> Value:
    """Every application replays the same names, and so has the same weights."""
    name = stack.name.text
    if given.keyword:
        raise Fault(Code.ARGUMENTS, f"`{name}` has no parameter `{given.keyword.text}`", f"write `{name}(x)`")
    if given.value is not POISON:
        rep = as_node(given.value).rep
        first, where = stack.first = stack.first or (rep, span)
        if rep != first:
            message = f"the weights of `{name}` are for `{first}`, but this is `{rep}`"
            hint = (
                f"map it with `linear({first})` first, or use a `layer`, which has new weights at each call"
            )
            other = Label(where, f"first applied here, to `{first}`")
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
                result = run.expect(as_node, member.value, context)
            case _:
                bodies.declare_local(run, member, context)
    return result
