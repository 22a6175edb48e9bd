"""Calls: of built-ins, of declarations, of a group's named reps and of shared stacks."""

from collections.abc import Sequence
from typing import assert_never

from emlpc.diagnostics import Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation import groups, pipelines, reps
from emlpc.elaborate.evaluation.evaluator import STEPS_PER_CALL, STEPS_PER_REP, Evaluator
from emlpc.elaborate.functions.builtins import Builtin, Given, Site
from emlpc.elaborate.names.arguments import check_arguments, match_arguments, signature_of
from emlpc.elaborate.names.cycles import Use, report_cycle
from emlpc.elaborate.names.lookup import LAYERS, Callee, Members, resolve
from emlpc.elaborate.state.scopes import Context, Definition, Frame, Naming, Stack, Variable
from emlpc.elaborate.state.session import Silent
from emlpc.elaborate.state.values import POISON, Value, key, poisoned, shorten, spell
from emlpc.ir.typed import Connection, Elements, Node
from emlpc.syntax import tree


def call(run: Evaluator, expr: tree.Name | tree.Call, context: Context, piped: Given | None = None) -> Value:
    callee, arguments = _prepare(run, expr, context, piped)
    return invoke(run, callee, arguments, expr.span, context)


def _prepare(
    run: Evaluator, expr: tree.Name | tree.Call, context: Context, piped: Given | None = None
) -> tuple[Callee, list[Given]]:
    arguments = [piped] if piped else []
    if isinstance(expr, tree.Name):
        return resolve(run, expr, len(arguments) or None, context), arguments
    arguments += [Given(run.evaluate(a.value, context), a.value.span, a.keyword) for a in expr.arguments]
    return resolve(run, expr.callee, len(arguments), context), arguments


def call_with_factor(
    run: Evaluator, expr: tree.Name | tree.Call, index: Value, span: Span, context: Context
) -> tuple[Value, bool]:
    """`expr[index]` and True, where the index picks a factor of the group; otherwise `expr` and False."""
    callee, arguments = _prepare(run, expr, context)
    picks_factor = (
        isinstance(callee, Members)
        or (isinstance(callee, Builtin) and callee.takes_factor)
        or (isinstance(callee, Definition) and callee.keyword == "rep" and not callee.context.view)
    )
    if picks_factor:
        if index is POISON:
            raise Silent
        context = context._replace(view=run.view(context, expr.span.text).narrowed(index))
    return invoke(run, callee, arguments, span, context), picks_factor


def invoke(run: Evaluator, callee: Callee, arguments: Sequence[Given], span: Span, context: Context) -> Value:
    match callee:
        case Variable():
            return callee.value
        case Builtin():
            return _builtin(run, callee, arguments, span, context)
        case Definition():
            return definition(run, callee, arguments, span, context)
        case Members():
            return reps.member(run, callee, arguments, span, context)
        case Stack():
            inner = enter(run, callee, span, context)._replace(naming=Naming(callee.prefix))
            return pipelines.apply_shared(run, callee, arguments[0], span, context, inner)
    assert_never(callee)


def _builtin(
    run: Evaluator, builtin: Builtin, arguments: Sequence[Given], span: Span, context: Context
) -> Value:
    run.spend(STEPS_PER_CALL + len(arguments))
    if builtin.name == "concat" and len(arguments) == 1 and _lists_values(arguments[0]):
        arguments = [Given(item, arguments[0].span) for item in arguments[0].value]
    if builtin.name in LAYERS and any(
        type(given.value) in (Node, Elements, Connection) for given in arguments
    ):
        builtin = LAYERS[builtin.name]  # `sqrt` of a model's value, not of a number
    matched = match_arguments(run, builtin.signature, arguments, context)
    positional, keywords = check_arguments(run, builtin, matched, context)
    if builtin.hidden == "place":
        return pipelines.apply_layer(run, builtin, positional, keywords, span, context)
    if poisoned([*positional, *keywords.values()]):
        return POISON
    hidden = [Site(run, context, builtin.name, matched)] if builtin.hidden else []
    if not builtin.remembered:
        return builtin.function(*hidden, *positional, **keywords)
    memo = builtin, *map(key, positional), *((name, key(value)) for name, value in keywords.items())
    if (value := run.recall(memo, context)) is None:
        uses = run.view_uses
        run.spend(STEPS_PER_REP)
        value = builtin.function(*hidden, *positional, **keywords)
        run.remember(memo, context, uses, value, (positional, keywords))
    return value


def _lists_values(given: Given) -> bool:
    return not given.keyword and type(given.value) is list and Node in map(type, given.value)


def enter(run: Evaluator, callee: Definition | Stack, span: Span, context: Context) -> Context:
    """The context of a callee's body: its own names, and its caller's group."""
    caller, closure = context.frame, callee.context
    frames = list(caller.outwards()) if caller else []
    for k, frame in enumerate(frames):
        if frame.callee is callee:
            report_cycle(run, [*(Use(f.callee, f.span) for f in reversed(frames[:k])), Use(callee, span)])
            raise Silent
    depth = len(frames) + 1
    run.require(Limit.DEPTH, depth, "this chain of definitions")
    # Nested calls can grow exponentially. Deep calls and long bodies cost more, to reach the limit in time.
    body = callee.declaration.span if isinstance(callee, Definition) else callee.name.span
    run.spend(STEPS_PER_CALL + depth * (4 + (body.end - body.start) // 8))
    frame = Frame(callee, span, caller)
    return Context(
        closure.scope.child(),
        closure.view or context.view,
        closure.size or context.size,
        context.naming,
        frame,
    )


def definition(
    run: Evaluator, callee: Definition, arguments: Sequence[Given], span: Span, context: Context
) -> Value:
    """A layer or function runs at every call. A constant, group or rep is remembered by its arguments."""
    declaration, keyword = callee.declaration, callee.keyword
    applies_layers = keyword == "layer" or (keyword == "let" and bool(declaration.parameters))
    if not declaration.parameters and (value := run.recall((callee,), context)) is not None:
        return value
    inner = enter(run, callee, span, context)
    if not applies_layers:
        view = None if keyword == "group" else inner.view
        inner = Context(inner.scope, view, callee.context.size, None, inner.frame)
    uses = run.view_uses
    values = _bind(run, callee, arguments, context, inner)
    if isinstance(declaration, tree.Layer):
        return pipelines.apply_definition(run, declaration, inner)
    if applies_layers:
        assert isinstance(declaration, tree.Alias)
        return run.evaluate(declaration.value, inner)
    if poisoned(values):
        return POISON
    memo = callee, *map(key, values)
    if (value := run.recall(memo, context)) is None:
        spelt = ", ".join(shorten(spell(argument), 200) for argument in values)
        name = f"{declaration.name.text}({spelt})" if values else declaration.name.text
        value = _constant(run, declaration, name, inner)
        if keyword == "group" and value is not POISON:
            run.view_uses = uses  # it has checked its own reps, but is the same whatever group is in use
        if value is not POISON or not values:  # another call with bad arguments is another mistake
            run.remember(memo, context, uses, value, values)
    return value


def _bind(
    run: Evaluator, callee: Definition, arguments: Sequence[Given], context: Context, inner: Context
) -> list[Value]:
    """Declare the parameters in the body's scope. A default may use those before it."""
    parameters = callee.declaration.parameters
    if len(arguments) == len(parameters) and not any(given.keyword for given in arguments):
        given = {p.name.text: argument for p, argument in zip(parameters, arguments, strict=True)}
    else:
        given = dict(match_arguments(run, signature_of(callee), arguments, context))
    values = []
    for parameter in parameters:
        if parameter.name.text in given or parameter.default is None:
            values.append(given[parameter.name.text].value)
        else:
            values.append(run.evaluate(parameter.default, inner))
        inner.scope.names[parameter.name.text] = [Variable(parameter.name, values[-1])]
        if run.index:
            run.index.record_value(parameter.name.span, values[-1])
    return values


def _constant(run: Evaluator, declaration: tree.Definable, name: str, context: Context) -> Value:
    """The value of a declaration that applies no layers. `name` spells it with its arguments."""
    match declaration:
        case tree.Alias(keyword=tree.Word(text="let")):
            return run.evaluate(declaration.value, context)
        case tree.Alias(keyword=tree.Word(text="rep")):
            return reps.alias(run, declaration, name, context)
        case tree.Alias():
            return groups.alias(run, declaration, name, context)
        case tree.GroupDeclaration():
            return groups.declare(run, declaration, name, context)
    assert isinstance(declaration, tree.RepImages | tree.RepFunction)
    return reps.declare(run, declaration, name, context)
