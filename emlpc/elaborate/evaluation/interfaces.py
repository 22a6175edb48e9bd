"""A model's interface: the statements `set`, `input`, `output` and `loss`. Each gives a value or poison."""

from dataclasses import replace
from functools import partial

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault, Label, Span
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.evaluation.pipelines import require_countable, stand_in
from emlpc.elaborate.state.scopes import Context
from emlpc.elaborate.state.values import (
    POISON,
    Value,
    as_coordinates,
    as_node,
    as_rep,
    as_set,
    describe,
    poisoned,
    shorten,
    spell,
)
from emlpc.ir.typed import Elements, Place, PortType
from emlpc.layers import checks
from emlpc.layers.connections import connection_input
from emlpc.layers.interface import model_input, model_output
from emlpc.layers.losses import given_to, model_loss
from emlpc.layers.sets import listed_set, named_set, plain_set
from emlpc.syntax import tree


def declared_set(run: Evaluator, member: tree.SetDeclaration, context: Context) -> Value:
    name = member.name.text
    if member.value and context.naming:
        context.naming.statements[member.value.span] = name
    written = filter(None, (member.source, member.target, member.value))
    parts = [run.expect(as_set, part, context) for part in written]
    if poisoned(parts):
        return POISON
    try:
        if member.value:
            return named_set(name, *parts)
        return listed_set(name, *parts) if parts else plain_set(name)
    except Fault as fault:
        return run.fail(fault, member.span, context)


def declared_input(run: Evaluator, member: tree.Input, context: Context) -> Value:
    declared = _declared_type(run, member, context)
    place = Place(member.name.text, member.name.span)
    if declared is POISON:
        if member.value:
            run.evaluate(member.value, context)  # for errors of its own
        return POISON
    try:
        if declared.connection and member.value:
            return run.fail(Fault(Code.CONNECTION, "a connection has no default"), member.value.span, context)
        node = connection_input(place, declared) if declared.connection else model_input(place, declared)
    except Fault as fault:
        return run.fail(fault, (member.per or member.type).span, context)
    if member.value is None:
        return node
    default = run.expect(partial(_as_default, declared), member.value, context)
    if default is not POISON:
        with run.reporting(member.value.span, context):
            return model_input(place, declared, default)
    run.failures += 1
    return node  # a bad default does not keep the lines after it from being checked


def declared_output(run: Evaluator, member: tree.Output, context: Context) -> Value:
    """An output with an error still has its type, for the lines after it."""
    declared = _declared_type(run, member, context)
    value = run.expect(as_node, member.value, context)
    if declared is POISON:
        return POISON
    if declared.connection:
        hint = f"give a link's change in one frame, as `real({declared.rep * declared.rep.dual})`"
        return run.fail(
            Fault(Code.CONNECTION, "only an input can be a connection", hint), member.type.span, context
        )
    if value is not POISON and (given := given_to(value)):
        what = "data" if given.op.title == "data" else "noise"
        message = f"the output `{member.name.text}` is computed from {what}, which only a `loss` may read"
        hint = "to give the model such a value, declare an `input`; a loss may apply the same `shared` layers"
        there = Label(given.place.span or member.span, f"this {what} exists only in training")
        run.fail(Fault(Code.LOSS, message, hint), member.name.span, context, there)
    elif value is not POISON:
        try:
            return model_output(Place(member.name.text, member.name.span), value, declared)
        except Fault as fault:
            run.fail(fault, _last_stage(member.value), context, Label(member.type.span, "declared here"))
    return stand_in(run, declared)


def declared_loss(run: Evaluator, member: tree.Loss, context: Context) -> Value:
    value = run.expect(as_node, member.value, context)
    try:
        return value if value is POISON else model_loss(Place(member.name.text, member.name.span), value)
    except Fault as fault:
        return run.fail(fault, _last_stage(member.value), context)


def _last_stage(value: tree.Expr) -> Span:
    return (value.stages[-1] if isinstance(value, tree.Pipeline) else value).span


def _declared_type(run: Evaluator, member: tree.Input | tree.Output, context: Context) -> Value:
    declared = run.expect(partial(_as_type, member.name.text), member.type, context)
    per = run.expect(as_set, member.per, context) if member.per else None
    return POISON if poisoned([declared, per]) else replace(declared, per=per)


def _as_type(name: str, value: Value) -> PortType:
    if isinstance(value, Elements):
        hint = f"give each element's rep too, as in `V per {value.name}`"
        raise Fault(Code.OPERAND, f"expected a type, but found {describe(value)}", hint)
    declared = value if isinstance(value, PortType) else PortType(as_rep(value))
    if declared.rep.size == 0:
        hint = "remove it, or give it a rep of size 1 or more"
        raise Fault(Code.INTERFACE, f"`{name}` has no coordinates", hint)
    if not declared.connection:
        checks.require_real(declared.rep)
    require_countable(declared.rep)
    return declared


def _as_default(declared: PortType, value: Value) -> Array:
    """An input's default as the flat layout holds it: its coordinates, or a label's index."""
    if labels := declared.labels:
        if type(value) not in (str, int) or value not in labels:
            message = f"the default is {describe(value)}, which is no label of `{shorten(spell(declared))}`"
            raise Fault(Code.LABELS, message, f"write one of them, such as `{shorten(spell(labels[0]))}`")
        return np.array([labels.index(value)], float)
    numbers = as_coordinates(value)
    if len(numbers) != declared.rep.size:
        count = f"{len(numbers)} number{'s' * (len(numbers) != 1)}"
        message = f"the default has {count}, but `{shorten(spell(declared))}` has size {declared.rep.size}"
        raise Fault(Code.INTERFACE, message, "list every coordinate, one copy after another")
    return np.array(numbers, float)
