"""What each operator means on numbers, lists, matrices, reps and groups. A model's values are the IR's."""

import operator as python
from collections.abc import Callable, Sequence

from emlpc.algebra import matrices
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.functions import linalg
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import (
    LISTS,
    NUMBERS,
    GroupValue,
    Number,
    Value,
    as_count,
    as_integer,
    as_list,
    as_vector,
    checked,
    connection_hint,
    describe,
    holds_nodes,
    is_matrix,
    is_nested,
    shorten,
    spell,
)
from emlpc.ir.typed import Connection, Elements, Node, PortType

ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    **{"+": python.add, "-": python.sub, "*": python.mul, "/": python.truediv},
    **{"//": python.floordiv, "%": python.mod, "**": python.pow},
}
ORDERINGS = {"<": python.lt, "<=": python.le, ">": python.gt, ">=": python.ge}
COMPARISONS = {"==", "!=", "in", "not in", *ORDERINGS}
STEPS_PER_SUMMAND = 100


def binary(session: Session, operator: str, left: Value, right: Value) -> Value:
    result: Value
    if isinstance(left, NUMBERS) and isinstance(right, NUMBERS):
        result = _on_numbers(session, operator, left, right)
    elif isinstance(left, Rep) or isinstance(right, Rep):
        result = _on_reps(session, operator, left, right)
    elif isinstance(left, GroupValue) and isinstance(right, GroupValue) and operator == "*":
        Limit.RANK.check(len(left.group.factors) + len(right.group.factors), "this product of groups")
        for side in (left, right):
            session.spend(STEPS_PER_SUMMAND + len(side.group.name) + 10 * len(side.members))
        result = left * right
    else:
        result = _on_matrices(session, operator, left, right)
    if result is None:
        raise misuse(operator, left, right)
    return result


def _on_numbers(session: Session, operator: str, left: Number, right: Number) -> Number | None:
    if operator == "**" and isinstance(left, int) and isinstance(right, int):
        Limit.INTEGER_BITS.check((abs(left).bit_length() - 1) * max(right, 0), "this power")
        session.spend(right.bit_length())
    try:
        return checked(ARITHMETIC[operator](left, right))
    except ZeroDivisionError:
        raise Fault(Code.BAD_VALUE, "division by zero") from None
    except (KeyError, TypeError):
        return None


def _on_reps(session: Session, operator: str, left: Value, right: Value) -> Rep | None:
    match operator, left, right:
        case "*", int() | float(), Rep():
            session.spend(STEPS_PER_SUMMAND)
            result = as_count(left) * right
        case "+", Rep(), Rep():
            return direct_sum(session, [left, right])
        case "*" | ">>", Rep(), Rep():
            _same_group(left, right)
            result = left * right if operator == "*" else left >> right
        case "**", Rep(), int() | float():
            if (power := as_integer(right)) < 0:
                raise Fault(Code.BAD_VALUE, "a tensor power cannot be negative", "the dual of `A` is `A.T`")
            session.spend(STEPS_PER_SUMMAND * min(power, Limit.RANK.current))
            result = left**power
        case _:
            return None
    session.spend(STEPS_PER_SUMMAND * len(result.terms))
    Limit.INTEGER_BITS.check(result.size.bit_length(), "the size of this rep")
    return result


def direct_sum(session: Session, reps: Sequence[Rep]) -> Rep:
    for rep in reps:
        _same_group(reps[0], rep)
        session.spend(10 * len(rep.terms) + (len(str(rep)) if rep.layout else 0))
    return Rep.sum(reps[0].group, reps)


def _same_group(a: Rep, b: Rep) -> None:
    if a.group is not b.group and a.group != b.group:
        raise Fault(Code.REP_MISMATCH, f"`{a}` is a rep of {a.group}, but `{b}` is one of {b.group}")


def _on_matrices(session: Session, operator: str, left: Value, right: Value) -> Value:
    left, right = (linalg.as_matrix(side, session) if is_nested(side) else side for side in (left, right))
    match operator, _sort(left), _sort(right):
        case "+" | "-", "matrix", "matrix":
            return linalg.add(session, left, right, operator)
        case "*", "number", "matrix":
            return linalg.scale(session, right, left)
        case "*", "matrix", "number":
            return linalg.scale(session, left, right)
        case "/", "matrix", "number":
            return linalg.scale(session, left, binary(session, "/", 1, right))
        case "**", "matrix", "number":
            return linalg.power(session, left, as_integer(right))
        case "@", "matrix", "matrix":
            return linalg.multiply(session, left, right)
        case "@", "matrix" | "list", "matrix" | "list":
            session.spend(sum(len(side) for side in (left, right) if not is_matrix(side)))
            row = left if is_matrix(left) else as_vector(left)[None, :]
            column = right if is_matrix(right) else as_vector(right)[:, None]
            entries = linalg.multiply(session, row, column).ravel().tolist()
            return entries if is_matrix(left) or is_matrix(right) else entries[0]
    return None


def _sort(value: Value) -> str:
    if isinstance(value, NUMBERS):
        return "number"
    return "list" if isinstance(value, LISTS) else "matrix" if is_matrix(value) else "other"


def signed(session: Session, operator: str, operand: Value) -> Value:
    if isinstance(operand, NUMBERS):
        return -operand if operator == "-" else +operand
    if is_matrix(operand) or is_nested(operand):
        return linalg.scale(session, linalg.as_matrix(operand, session), -1.0 if operator == "-" else 1.0)
    hint = f"write `[{operator}x for x in ...]`" * isinstance(operand, LISTS)
    raise Fault(Code.OPERAND, f"`{operator}` does not apply to {describe(operand)}", hint)


def compare(session: Session, operator: str, left: Value, right: Value) -> bool:
    if operator in ("==", "!="):
        return _equal(session, left, right) == (operator == "==")
    if operator in ORDERINGS:
        if isinstance(left, int | float) and isinstance(right, int | float):
            return ORDERINGS[operator](left, right)
        raise misuse(operator, left, right)
    if isinstance(left, str) and isinstance(right, str):
        session.spend(len(right) // 100)
        found = left in right
    elif isinstance(right, range) and isinstance(left, int):
        found = left in right
    else:
        found = any(_equal(session, left, item) for item in as_list(right))
    return found == (operator == "in")


def _equal(session: Session, left: Value, right: Value) -> bool:
    pending = [(left, right)]
    while pending:
        a, b = pending.pop()
        session.spend(10)
        if isinstance(a, Node) or isinstance(b, Node):
            raise misuse("==", a, b)
        if isinstance(a, LISTS) and isinstance(b, LISTS):
            if same := len(a) == len(b):
                session.spend(len(a))
                pending.extend(zip(a, b, strict=True))
        elif is_matrix(a) or is_matrix(b):
            a, b = linalg.as_matrix(a, session), linalg.as_matrix(b, session)
            same = a.shape == b.shape and matrices.largest(linalg.add(session, a, b, "-")) == 0
        elif isinstance(a, GroupValue) and isinstance(b, GroupValue):
            same = a.group == b.group
        else:
            same = a == b
        if not same:
            return False
    return True


def misuse(operator: str, left: Value, right: Value) -> Fault:
    message = f"`{operator}` does not apply to {describe(left)} and {describe(right)}"
    return Fault(Code.OPERAND, message, _misuse_hint(operator, left, right))


def _misuse_hint(operator: str, left: Value, right: Value) -> str:
    match operator, left, right:
        case (_, Connection() as links, _) | (_, _, Connection() as links):
            return connection_hint(links)
        case "*", Rep(), int():
            rep = shorten(f"({left})" if left.copies > 1 else str(left))
            count = spell(right)
            return f"write `{count}*{rep}` for {count} copies, or `{rep}*({count}*Scalar)` for channels last"
        case ("+", Rep(), int() as count) | ("+", int() as count, Rep()):
            return f"for {spell(count)} scalars, write `{spell(count)}*Scalar`"
        case ("-" | "/", Rep(), Rep()):
            return "write the summands that remain; `Harmonic`, `Sym` and `Alt` are parts of a tensor power"
        case ("@", Rep(), Rep()):
            return "the tensor product is `*`"
        case ("@", Node(), _) | ("@", _, Node()):
            return "apply a constant matrix with `fixed(x, M, R)`, and a number with `*`"
        case (">>", Node(), _):
            return "apply a layer with `|>`"
        case (_, Node(), _) | (_, _, Node()) if operator in COMPARISONS:
            return "a model cannot branch on its data: multiply by a mask"
        case (_, Node(), Rep()) | (_, Rep(), Node()):
            return "map a value to a rep with `linear`; `typeof(x)` is a value's rep"
        case (_, PortType() as declared, _) | (_, _, PortType() as declared):
            if declared.connection:
                return "`Connection` is a whole type, never a factor or a summand: give it its own input"
            if declared.point:
                return "`Point` is a whole type: write `Point(2*V)`, and declare other parts separately"
            return "`OneOf` is a whole type, never a factor or a summand: give it its own input or output"
        case (_, Elements() as elements, _) | (_, _, Elements() as elements):
            name = elements.name
            return f"`count({name})` is its size, and `V per {name}` declares a value for each element"
        case (_, GroupValue(), _) | (_, _, GroupValue()):
            return "groups combine by `G * H`, `embed` and `wreath`; the rep that declares a group is `V`"
    sorts = {"matrix" if is_nested(side) else _sort(side) for side in (left, right)}
    if "list" in sorts and (holds_nodes(left) or holds_nodes(right)):
        return "name a list's values with `let a, b = ...`; `constant(R, [...])` makes a value of numbers"
    if "list" in sorts:
        return "join lists with `concat`; work item by item with `[2*x for x in ...]`"
    if sorts == {"matrix"} and operator == "*":
        return "the matrix product is `@`"
    if sorts == {"matrix", "number"} and operator in "+-":
        return "multiply the number by `eye(n)` or `ones(n)`"
    return ""
