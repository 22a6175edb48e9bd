"""A model's parameters, group and statements, to a typed graph."""

from collections.abc import Mapping
from contextlib import suppress

from emlpc.algebra.rep import Rep
from emlpc.diagnostics import Code, CompileError, Fault, Label
from emlpc.elaborate import bodies
from emlpc.elaborate.defines import Define, option_source
from emlpc.elaborate.evaluator import Evaluator
from emlpc.elaborate.pipelines import stand_in
from emlpc.elaborate.scopes import Context, Definition, Naming, Variable
from emlpc.elaborate.session import Halted
from emlpc.elaborate.values import POISON, GroupValue, Value, as_group, as_node, as_rep, spell
from emlpc.ir import layers
from emlpc.ir.graph import Node, Origin, Place, TypedGraph
from emlpc.syntax import parse_expression, tree


def elaborate_model(
    run: Evaluator, model: tree.Model, defines: Mapping[str, Define], context: Context
) -> TypedGraph | None:
    """None if the model cannot be completed. The graph is sound only if the run has reported no error."""
    run.layers = 0
    top, parameters = context, []
    for parameter in model.parameters:
        context = declare_parameter(run, parameter, defines.get(parameter.name.text), context)
        parameters += context.scope.names[parameter.name.text]
    group = run.expect(as_group, model.group, context)
    context = context._replace(scope=context.scope.child(model.body))
    run.without_group = group is POISON
    if group is not POISON:
        context = context._replace(view=group.view)
    for binding in parameters:
        context.scope.names[binding.name.text] = [binding]
        if isinstance(binding, Definition):
            bodies.check_constant(run, binding, context)
        elif isinstance(binding.value, Rep) and group is not POISON and binding.value.group != group.group:
            message = f"`{binding.name.text}` is a rep of {binding.value.group}, but the model is over {group.group}"
            binding.value = run.fail(Fault(Code.PARAMETER, message), binding.name.span, context)
    inputs, outputs = _statements(run, model, context)
    run.without_group = False
    if run.index:
        run.index.record_view(model.span, context)
    if group is POISON or POISON in (*inputs.values(), *outputs.values()):
        return None
    names = {parameter.name.text for parameter in model.parameters}
    texts = {name: _text(run, define, top, context) for name, define in defines.items() if name in names}
    origin = Origin(run.files.main.source, model.name.text, texts, dict(run.files.copies))
    return TypedGraph(model.name.text, group.group, inputs, outputs, origin, model.name.span)


def declare_parameter(
    run: Evaluator, parameter: tree.Parameter, define: Define | None, context: Context
) -> Context:
    """A parameter is evaluated on first use: the group may depend on it, or it on the group."""
    name, inner = parameter.name, context._replace(scope=context.scope.child())
    expression = define.expression if define else parameter.default
    if expression is not None:
        alias = tree.Alias(name, (), tree.Word("let", span=name.span), expression, span=parameter.span)
        inner.scope.add(Definition(alias, context))
    elif define:
        inner.scope.add(Variable(name, define.given))
    else:
        hint = f"set it with `-D {name.text}=...`, or give it a default: `{name.text} = ...`"
        fault = Fault(Code.PARAMETER, f"the parameter `{name.text}` has no value", hint)
        inner.scope.add(Variable(name, run.fail(fault, name.span, context)))
    return inner


def _statements(
    run: Evaluator, model: tree.Model, context: Context
) -> tuple[dict[str, Node], dict[str, Node]]:
    inputs: dict[str, Node] = {}
    outputs: dict[str, Node] = {}
    for member in model.body:
        name = getattr(getattr(member, "name", None), "text", "")
        context = context._replace(naming=Naming(name))
        match member:
            case tree.Statement(keyword=tree.Word(text="input")):
                inputs[name] = _interface(run, member, member.value, context)
                bodies.declare_value(run, member, inputs[name], context)
            case tree.Output():
                outputs[name] = _interface(run, member, member.rep, context)
                bodies.declare_value(run, member, outputs[name], context)
            case _:
                bodies.declare_local(run, member, context, shared_prefix=name)
    if not any(error.code == Code.SYNTAX for error in run.diagnostics.values()):  # it may be in what was lost
        if not inputs:
            _lacks(run, model, "input", "input x: V", context)
        if not outputs:
            _lacks(run, model, "output", "output y: V = x |> linear(V)", context)
    return inputs, outputs


def _lacks(run: Evaluator, model: tree.Model, what: str, example: str, context: Context) -> None:
    fault = Fault(
        Code.INTERFACE, f"the model `{model.name.text}` has no {what}", f"add one, such as `{example}`"
    )
    run.fail(fault, model.name.span, context)


def _interface(
    run: Evaluator, member: tree.Statement | tree.Output, declared: tree.Expr, context: Context
) -> Value:
    """An input's or output's node. An output with an error still has its rep, for the lines after it."""
    assert member.name
    place = Place(member.name.text, member.name.span)

    def port(value: Value) -> Node:
        if as_rep(value).size == 0:
            raise Fault(
                Code.INTERFACE,
                f"`{place.name}` has no coordinates",
                "remove it, or give it a rep of size 1 or more",
            )
        return layers.model_input(place, value)

    node = run.expect(port, declared, context)
    if isinstance(member, tree.Statement):
        return node
    value = run.expect(as_node, member.value, context)
    if node is POISON:
        return POISON
    if value is not POISON:
        last = member.value.stages[-1] if isinstance(member.value, tree.Pipeline) else member.value
        try:
            return layers.model_output(place, value, node.rep)
        except Fault as fault:
            run.fail(fault, last.span, context, Label(declared.span, "declared here"))
    return stand_in(node.rep)


def _text(run: Evaluator, define: Define, top: Context, inside: Context) -> str:
    """Source for a define. A group or rep from Python goes by its name only if the name gives it back."""
    if define.expression is not None:
        return define.text
    trial, given = Evaluator(run.files), define.given
    with suppress(CompileError, Halted):
        value = trial.evaluate(
            parse_expression(option_source("-D", define.text)), top._replace(view=inside.view)
        )
        if isinstance(given, GroupValue) and isinstance(value, GroupValue) and value.group == given.group:
            return define.text
        if isinstance(given, Rep) and isinstance(value, Rep) and value == given:
            return define.text
    message = spell("this parameter was a Python object that has no source text")
    return f'error({message}, hint="set it again")'
