"""Model parameters, which `-D name=expression` or a keyword in Python may set."""

from cmath import isfinite
from contextlib import suppress

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, CompileError, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.evaluation.evaluator import Evaluator
from emlpc.elaborate.state.scopes import Binding, Context, Definition, Variable
from emlpc.elaborate.state.session import Halted
from emlpc.elaborate.state.values import POISON, GroupValue, spell
from emlpc.syntax import parse_expression, text_source, tree

UNSET = object()


def parse_option(option: str, text: str) -> tree.Expr:
    """An expression that was given on the command line, or in a call from Python."""
    return parse_expression(text_source(f"<{option}>", text))


def declare_parameter(run: Evaluator, parameter: tree.Parameter, given: object, context: Context) -> Context:
    """The context after it. A parameter is evaluated on use: the group may need it, or it the group."""
    binding: Binding = Variable(parameter.name, POISON)
    with run.reporting(parameter.name.span, context):
        binding = _binding(parameter, given, context)
    context = context._replace(scope=context.scope.child())
    context.scope.add(binding)
    return context


def _binding(parameter: tree.Parameter, given: object, context: Context) -> Binding:
    name, expression = parameter.name, parameter.default
    if isinstance(given, Group | Rep):
        return Variable(name, GroupValue(given) if isinstance(given, Group) else given)
    if given is not UNSET:
        text = _text(name.text, given)
        wants_string = isinstance(expression, tree.Literal) and isinstance(expression.value, str)
        named = any(text in scope.names for scope in context.scope.outwards())
        if wants_string and not named and '"' not in text and "'" not in text:
            hint = f"its value is an expression, so it needs quotes of its own: -D '{name.text}=\"{text}\"'"
            raise Fault(Code.PARAMETER, f"the parameter `{name.text}` is a string", hint)
        expression = parse_option(f"-D {name.text}", text)
    if expression is None:
        hint = f"set it with `-D {name.text}=...`, or give it a default: `{name.text} = ...`"
        raise Fault(Code.PARAMETER, f"the parameter `{name.text}` has no value", hint)
    keyword = tree.Word("let", span=name.span)
    return Definition(tree.Alias(name, (), keyword, expression, span=parameter.span), context)


def recorded(run: Evaluator, name: str, given: object, context: Context) -> str:
    """Source text for a define. A group or rep from Python goes by its name only if that gives it back."""
    if not isinstance(given, Group | Rep):
        return _text(name, given)
    with suppress(CompileError, Halted):
        value = Evaluator(run.files, run.rules).evaluate(parse_option(name, str(given)), context)
        if given == (value.group if isinstance(value, GroupValue) else value):
            return str(given)
    return f'error("`{name}` was a Python object that has no source text", hint="set it again")'


def _text(name: str, given: object) -> str:
    return given if isinstance(given, str) else _literal(name, given)


def _literal(name: str, value: object, depth: int = 0) -> str:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple | range) and depth < 8:
        return f"[{', '.join(_literal(name, item, depth + 1) for item in value)}]"
    if isinstance(value, int):
        Limit.INTEGER_BITS.check(value.bit_length(), f"the parameter `{name}`")
        return spell(value)
    if isinstance(value, float | complex) and isfinite(value):
        return spell(value)
    if isinstance(value, str) and value.isprintable() and not ('"' in value and "'" in value):
        return spell(value)
    found = repr(value) if isinstance(value, float | complex) else f"a Python `{type(value).__name__}`"
    hint = "give a finite number, a truth value, a list, an array, a group, a rep, or source text"
    raise Fault(Code.PARAMETER, f"the parameter `{name}` cannot be {found}", hint)
