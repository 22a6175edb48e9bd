"""The `let` and `rep` statements that groups, layers and models have in common."""

from emlpc.elaborate.evaluation import reps
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.state.scopes import Context, Definition, Stack, Variable
from emlpc.elaborate.state.values import POISON, Value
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
            declare_value(run, member, run.evaluate(member.value, context), context)
        case tree.Alias(parameters=()):
            declare_value(run, member, reps.alias(run, member, member.name.text, context), context)
        case tree.Alias() | tree.RepImages() | tree.RepFunction():
            definition = Definition(member, context, since)
            if run.declare(definition, context):
                check_constant(run, definition, context)
        case _:
            declare_poison(member, context)


def declare_value(
    run: Evaluator, member: tree.Alias | tree.Statement | tree.Output, value: Value, context: Context
) -> bool:
    assert member.name
    if run.index:
        run.index.record_value(member.name.span, value)
    return run.declare(Variable(member.name, value, member.span.end), context)


def declare_poison(member: tree.Member, context: Context) -> None:
    context.scope.add_poison(member.names if isinstance(member, tree.Broken) else filter(None, [member.name]))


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
