"""The `let` and `rep` statements that groups, layers and models have in common."""

from collections.abc import Sequence
from functools import partial

from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.evaluation import reps
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.state.scopes import Context, Definition, Stack, Variable
from emlpc.elaborate.state.values import LISTS, POISON, Value, describe
from emlpc.syntax import tree


def declare_local(run: Evaluator, member: tree.Member, context: Context, shared_prefix: str = "") -> None:
    """A statement of a model or a layer. Misplaced ones have been reported, and declare poison."""
    since = member.span.end
    match member:
        case tree.Alias(keyword=tree.Word(text="let"), parameters=(), value=tree.Shared() as shared):
            assert context.naming
            prefix = shared_prefix or context.naming.fresh(member.name.text)
            run.declare(Stack(member.name, shared.stages, context, prefix, since), context)
        case tree.Alias(keyword=tree.Word(text="let"), parameters=()):
            assert context.naming
            context.naming.statements[member.value.span] = member.name.text
            declare_value(run, member, run.evaluate(member.value, context), context)
        case tree.Alias(parameters=()):
            declare_value(run, member, reps.alias(run, member, member.name.text, context), context)
        case tree.Alias() | tree.RepImages() | tree.RepFunction():
            definition = Definition(member, context, since)
            if run.declare(definition, context):
                check_constant(run, definition, context)
        case tree.Unpack():
            _unpack(run, member, context)
        case _:
            declare_poison(member, context)


def _unpack(run: Evaluator, member: tree.Unpack, context: Context) -> None:
    count = len(member.targets)
    items = run.expect(partial(_as_items, count), member.value, context)
    if items is POISON:
        items = [POISON] * count
    for name, item in zip(member.targets, items, strict=True):
        if name.text != "_":
            _declare(run, Variable(name, item, member.span.end), context)


def _as_items(count: int, value: Value) -> Sequence[Value]:
    if isinstance(value, LISTS) and len(value) == count:
        return value
    if isinstance(value, LISTS):
        hint = "write a name for each item, and `_` for one that is not needed"
    else:
        hint = "`split(x, A, B)` cuts a value into parts, and a layer gives several with `return a, b`"
    raise Fault(
        Code.UNPACK, f"{count} names need a list of {count} items, but this is {describe(value)}", hint
    )


def declare_value(
    run: Evaluator,
    member: tree.Alias | tree.SetDeclaration | tree.Input | tree.Output | tree.Loss,
    value: Value,
    context: Context,
) -> None:
    _declare(run, Variable(member.name, value, member.span.end), context)


def _declare(run: Evaluator, variable: Variable, context: Context) -> None:
    if run.index:
        run.index.record_value(variable.name.span, variable.value)
    run.declare(variable, context)


def declare_poison(member: tree.Member, context: Context) -> None:
    context.scope.add_poison(tree.declared_names(member))


def check_constant(run: Evaluator, definition: Definition, context: Context) -> Value:
    """Evaluate a declaration that needs no arguments, so that its errors show even if nothing uses it."""
    value = POISON
    if definition.accepts(None) and definition.keyword != "layer":
        outer = run.without_group
        run.without_group = context.view is None and definition.keyword != "group"
        with run.reporting(definition.name.span, context):
            value = run.rules.definition(run, definition, [], definition.name.span, context)
        run.without_group = outer
        if run.index:
            run.index.record_value(definition.name.span, value)
    return value
