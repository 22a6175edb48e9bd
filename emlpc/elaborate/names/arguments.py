"""Matching a call's arguments with the parameters of what it calls."""

from collections.abc import Sequence

from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.functions.builtins import Builtin, Given, Signature
from emlpc.elaborate.state.scopes import Context, Definition
from emlpc.elaborate.state.session import Session, Silent
from emlpc.elaborate.state.suggestions import how_to_call, nearest
from emlpc.elaborate.state.values import POISON, Value


def signature_of(definition: Definition) -> Signature:
    parameters = definition.declaration.parameters
    names = tuple(parameter.name.text for parameter in parameters)
    required = tuple(parameter.name.text for parameter in parameters if parameter.default is None)
    return Signature(definition.name.text, definition.usage, names, required, names)


def match_arguments(
    session: Session, signature: Signature, arguments: Sequence[Given], context: Context
) -> list[tuple[str, Given]]:
    """Each argument with its parameter's name, in the order written."""
    matched: list[tuple[str, Given]] = []
    usage, by_position = f"write `{signature.usage}`", True
    for k, given in enumerate(arguments):
        span, problem, hint = given.span, "", usage
        if given.keyword:
            name, span, by_position = given.keyword.text, given.keyword.span, False
            if name not in signature.keywords:
                problem = f"`{signature.name}` has no parameter `{name}`"
                hint = nearest(name, signature.keywords) or usage
            elif any(name == taken for taken, _ in matched):
                problem = f"`{name}` is given twice"
        elif not by_position:
            problem, hint = "this argument follows one with a keyword", "move it forward, or give its keyword"
        elif k < len(signature.positional) or signature.rest:
            name = signature.positional[k] if k < len(signature.positional) else signature.rest or ""
        else:
            problem = f"this argument needs its keyword, as in `{signature.keywords[-1]}=...`"
        if problem:
            session.fail(Fault(Code.ARGUMENTS, problem, hint), span, context)
            raise Silent
        matched.append((name, given))
    if missing := set(signature.required).difference(name for name, _ in matched):
        raise Fault(Code.ARGUMENTS, f"`{signature.name}` needs its argument `{min(missing)}`", usage)
    return matched


def check_arguments(
    session: Session, builtin: Builtin, matched: Sequence[tuple[str, Given]], context: Context
) -> tuple[list[Value], dict[str, Value]]:
    """The positional and keyword arguments, converted to the parameters' types; `POISON` where that fails."""
    positional, keywords, faults = [], {}, []
    for name, given in matched:
        try:
            value = POISON if given.value is POISON else builtin.check(name, given.value, session)
        except Fault as error:
            value = POISON
            faults.append((error, given))
        if given.keyword:
            keywords[name] = value
        else:
            positional.append(value)
    # Several arguments of the wrong kind are one mistake: they are swapped, shifted, or lack brackets.
    misplaced = [fault for fault, given in faults if not given.keyword and fault.args[0] == Code.OPERAND]
    for fault, given in faults:
        if len(misplaced) < 2 or fault not in misplaced:
            session.fail(fault, given.span, context)
        elif fault is misplaced[0]:
            hint = how_to_call(builtin.name, [builtin.usage], is_layer=builtin.hidden == "place")
            session.fail(Fault(Code.OPERAND, fault.args[1], hint), given.span, context)
    return positional, keywords
