"""A model's parameters, group and statements, to a typed graph."""

from collections.abc import Mapping

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.evaluation import bodies, interfaces
from emlpc.elaborate.evaluation.defines import UNSET, declare_parameter, recorded
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.state.scopes import Binding, Context, Definition, Naming, Variable
from emlpc.elaborate.state.values import POISON, as_group, poisoned
from emlpc.ir.typed import Connection, Elements, Node, Origin, TypedGraph
from emlpc.layers.locality import with_transport
from emlpc.syntax import tree


def elaborate_model(
    run: Evaluator, model: tree.Model, defines: Mapping[str, object], top: Context
) -> TypedGraph | None:
    """A model's typed graph; None if it has an error, or uses something that has one."""
    run.layers, failures = 0, run.failures
    context, parameters = top, []
    for parameter in model.parameters:
        context = declare_parameter(run, parameter, defines.get(parameter.name.text, UNSET), context)
        parameters += context.scope.names[parameter.name.text]
    group = run.expect(as_group, model.group, context)
    run.without_group = group is POISON
    context = Context(context.scope.child(model.body), None if group is POISON else group.view)
    for binding in parameters:
        _check_parameter(run, binding, context)
    run.has_sets = any(map(_names_a_set, model.body))
    sets, inputs, outputs, losses = _statements(run, model, context)
    run.without_group, outputs = False, outputs | losses
    if run.index and context.view:
        run.index.record_view(model.span, context.view)
    if run.failures > failures or poisoned([group, *sets, *inputs.values(), *outputs.values()]):
        return None
    names = (parameter.name.text for parameter in model.parameters)
    texts = {n: recorded(run, n, defines[n], top._replace(view=context.view)) for n in names if n in defines}
    origin = Origin(run.files.main.source, model.name.text, texts, dict(run.files.copies))
    named = (x for bindings in context.scope.names.values() for x in bindings if isinstance(x, Variable))
    lets = {x.name.text: x.value for x in named if type(x.value) is Node}
    hidden = {name: node for name, node in lets.items() if name not in inputs and name not in outputs}
    name = model.name
    parts = inputs, outputs, origin, name.span, (*sets,), (*losses,), hidden
    with run.reporting(name.span, context):
        return with_transport(TypedGraph(name.text, group.group, *parts))
    return None


def _names_a_set(member: tree.Member) -> bool:
    return isinstance(member, tree.SetDeclaration) or getattr(member, "per", None) is not None


def _check_parameter(run: Evaluator, binding: Binding, context: Context) -> None:
    """Check a parameter, and enter it among the body's names, so that no statement takes its name."""
    name = binding.name
    context.scope.names[name.text] = [binding]
    if isinstance(binding, Definition):
        bodies.check_constant(run, binding, context)
    elif isinstance(binding, Variable) and isinstance(binding.value, Rep) and context.view:
        own, wanted = binding.value.group, context.view.group
        if own != wanted:
            message = f"`{name.text}` is a rep of {own}, but the model is over {wanted}"
            hint = f'give it as source text, such as {name.text}="{binding.value}"'
            binding.value = run.fail(Fault(Code.PARAMETER, message, hint), name.span, context)


def _statements(
    run: Evaluator, model: tree.Model, context: Context
) -> tuple[list[Elements], dict[str, Node], dict[str, Node], dict[str, Node]]:
    sets: list[Elements] = []
    inputs: dict[str, Node] = {}
    outputs: dict[str, Node] = {}
    losses: dict[str, Node] = {}
    for member in model.body:
        declared = tree.declared_names(member)
        name = declared[0].text if declared else ""  # it begins the names of the statement's weights
        context = context._replace(naming=Naming(name))
        match member:
            case tree.SetDeclaration():
                sets.append(interfaces.declared_set(run, member, context))
                bodies.declare_value(run, member, sets[-1], context)
            case tree.Input():
                value = interfaces.declared_input(run, member, context)
                bodies.declare_value(run, member, value, context)
                inputs[name] = value.node if isinstance(value, Connection) else value
            case tree.Output():
                outputs[name] = interfaces.declared_output(run, member, context)
                bodies.declare_value(run, member, outputs[name], context)
            case tree.Loss():
                losses[name] = interfaces.declared_loss(run, member, context)
                bodies.declare_value(run, member, losses[name], context)
            case _:
                bodies.declare_local(run, member, context, shared_prefix=name)
    if not any(error.code == Code.SYNTAX for error in run.diagnostics.values()):  # it may be in what was lost
        if not inputs:
            _lacks(run, model, "input", "input x: V", context)
        if not outputs:
            _lacks(run, model, "output", "output y: V = x |> linear(V)", context)
    return sets, inputs, outputs, losses


def _lacks(run: Evaluator, model: tree.Model, what: str, example: str, context: Context) -> None:
    fault = Fault(
        Code.INTERFACE, f"the model `{model.name.text}` has no {what}", f"add one, such as `{example}`"
    )
    run.fail(fault, model.name.span, context)
