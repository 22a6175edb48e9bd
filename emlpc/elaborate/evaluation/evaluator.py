"""Expressions to values. An error is reported where it arises, and evaluation goes on with `POISON`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from emlpc.diagnostics import Fault, Span
from emlpc.elaborate.state.files import Files
from emlpc.elaborate.state.scopes import Context
from emlpc.elaborate.state.session import Notes, Session, Silent
from emlpc.elaborate.state.values import POISON, Value, too_large
from emlpc.syntax import tree

STEPS_PER_EXPRESSION = 6
STEPS_PER_CALL = 80
STEPS_PER_REP = 1000


class Rules(NamedTuple):
    """The one way back up: a call evaluates a declaration, whose parts are expressions and calls again."""

    by_type: Mapping[type, Callable[..., Value]]  # of an expression
    call: Callable[..., Value]  # `calls.call`
    definition: Callable[..., Value]  # `calls.definition`


class Evaluator(Session):
    def __init__(self, files: Files, rules: Rules, index: Notes | None = None) -> None:
        super().__init__(files, index)
        self.rules = rules

    def evaluate(self, expr: tree.Expr | tree.Slice, context: Context) -> Value:
        self.steps += STEPS_PER_EXPRESSION
        try:
            value = self.rules.by_type[type(expr)](self, expr, context)
        except (Fault, Silent, OverflowError) as error:
            return self.recover(error, expr.span, context)
        if self.index:
            self.index.record_value(expr.span, value)
        return value

    def expect(self, kind: Callable[[Value], Value], expr: tree.Expr, context: Context) -> Value:
        """The value of `expr`, checked and converted by `kind`; or `POISON`."""
        value = self.evaluate(expr, context)
        try:
            return value if value is POISON else kind(value)
        except (Fault, OverflowError) as error:
            return self.recover(error, expr.span, context)

    def recover(self, error: Exception, span: Span, context: Context) -> Value:
        if isinstance(error, Silent):
            return POISON
        return self.fail(error if isinstance(error, Fault) else too_large(), span, context)
