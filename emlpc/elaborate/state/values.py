"""What an expression can be, and how each kind is checked and named in a message.

Numbers, truth values and strings are Python's; a list is a `list` or a `range`, and is never changed.
A nested list becomes a matrix only where one is needed.
"""

from __future__ import annotations

from cmath import isfinite
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Matrix, digest, tidy, to_dense
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import Connection, Elements, Node, PortType
from emlpc.syntax.habits import translate_irreps

Value: TypeAlias = Any
Number: TypeAlias = int | float | complex
LISTS = (list, range)
NUMBERS = (int, float, complex)


class Poison:
    """The value of what has an error. Whatever uses it has that value too, and says nothing more."""


POISON: Value = Poison()
UNKNOWN = object()  # the value of a name in text that is read but not evaluated


def poisoned(values: Sequence[Value]) -> bool:
    return Poison in map(type, values)


@dataclass(frozen=True)
class Member:
    """A rep declared in a group's body, of its `factors`. `declared_in` is the group before `embed`."""

    definition: Any  # a `scopes.Definition`, whose context holds a `View` in turn
    factors: range
    declared_in: View | None = None


@dataclass(frozen=True, eq=False)
class GroupValue:
    """A group, and the reps that it names. They are evaluated for the group in which they are used."""

    group: Group
    members: Mapping[str, tuple[Member, ...]] = field(default_factory=dict)

    @property
    def view(self) -> View:
        return View(self, range(len(self.group.factors)))

    def __mul__(self, other: GroupValue) -> GroupValue:
        members, shift = dict(self.members), len(self.group.factors)
        for name, found in other.members.items():
            moved = (
                Member(m.definition, range(m.factors.start + shift, m.factors.stop + shift), m.declared_in)
                for m in found
            )
            members[name] = (*members.get(name, ()), *moved)
        return GroupValue(self.group * other.group, members)


@dataclass(frozen=True)
class View:
    """The group in use, and the factors of it that `V` and its like refer to."""

    value: GroupValue
    factors: range

    @property
    def group(self) -> Group:
        return self.value.group

    def narrowed(self, index: Value) -> View:
        """The view inside `V[index]`."""
        count = len(self.factors)
        if not isinstance(index, slice) and 0 <= as_integer(index) < count:
            return View(self.value, self.factors[index : index + 1])
        hint = "factors count from 0" if count > 1 else "an index picks a factor of a product such as `G * H`"
        raise Fault(Code.WHICH_FACTOR, f"{self.group} has {count} factor{'s' * (count > 1)}", hint)

    def only_factor(self, written: str) -> int:
        if len(self.factors) > 1:
            raise self.which_factor(written, self.factors)
        return self.factors[0]

    def which_factor(self, written: str, factors: Sequence[int]) -> Fault:
        options = (
            f"`{written}[{k - self.factors.start}]` for {self.group.factors[k].name}" for k in factors[:6]
        )
        message = f"{self.group} is a product: which factor's `{written}` is meant?"
        return Fault(Code.WHICH_FACTOR, message, "write " + " or ".join(options))


def is_matrix(value: Value) -> bool:
    return hasattr(value, "shape")


def is_nested(value: Value) -> bool:
    """Whether a list is written like a matrix: its first item is a list that begins with a number."""
    return (
        type(value) is list
        and len(value) > 0
        and isinstance(value[0], LISTS)
        and len(value[0]) > 0
        and isinstance(value[0][0], NUMBERS)
    )


def describe(value: Value) -> str:
    """A noun phrase for a message, or for an editor's hover."""
    match value:
        case bool():
            return f"`{spell(value)}`"
        case int() | float() | complex():
            return f"the number {shorten(spell(value))}"
        case str():
            return f"the string {shorten(spell(value))}"
        case list() | range():
            return f"a list of {len(value)} item{'s' * (len(value) != 1)}"
        case GroupValue():
            return f"the group {shorten(value.group.name)}"
        case Rep():
            return f"the rep `{shorten(str(value))}`"
        case Node():
            return f"a value of {spell_type(value)}"
        case Elements():
            return f"the set `{shorten(value.name)}`"
        case Connection():
            return f"the connection `{value.node.place.name}`"
        case PortType():
            return f"the type {spell_type(value)}"
    return f"a {shape_of(value)} matrix"


def spell_type(value: Node | PortType, width: int = 80) -> str:
    """A type in backticks, as a declaration writes it: `Point(V) per Atom`."""
    per = "" if value.per is None else f" per {shorten(value.per.name)}"
    return f"`{shorten(_type_text(value), width)}{per}`"


def _type_text(value: Node | PortType) -> str:
    labels = value.labels
    if isinstance(value, PortType) and value.connection:
        return f"Connection({value.rep})"
    if labels is None:
        return f"Point({value.rep})" if value.point else str(value.rep)
    if labels == tuple(range(len(labels))):
        return f"OneOf({len(labels)})"
    return f"OneOf([{', '.join(map(spell, labels))}])"


def shape_of(matrix: Matrix) -> str:
    return "×".join(map(str, matrix.shape))


def shorten(text: str, width: int = 80) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def spell(value: Value, depth: int = 2) -> str:
    """Source text for a value, but for a matrix or a large list, which is elided."""
    match value:
        case bool():
            return str(value).lower()
        case int():
            return str(value) if value.bit_length() <= Limit.INTEGER_BITS.default else "…"
        case float() | complex():
            return repr(value)
        case str():
            return f"'{value}'" if '"' in value else f'"{value}"'
        case list() | range() if len(value) <= 12 and depth:
            return f"[{', '.join(spell(item, depth - 1) for item in value)}]"
        case GroupValue():
            return value.group.name
        case Rep():
            return str(value)
        case Elements():
            return value.name
        case PortType():
            return _type_text(value)
    return "[…]"


def key(value: Value) -> object:
    """An argument's part of a memo key. A large value goes by its `id`, so the memo must keep it alive."""
    if isinstance(value, (*NUMBERS, str)):
        return type(value), value
    if type(value) is list and len(value) <= 64 and all(isinstance(item, NUMBERS) for item in value):
        return tuple(map(key, value))
    return digest(tidy(value)) if is_matrix(value) and max(value.shape) <= 64 else id(value)


def too_large() -> Fault:
    return Fault(Code.BAD_VALUE, "this number is too large for a float", "floats end at about 1.8e308")


def checked(number: Number) -> Number:
    """The result of a computation, unless it has overflowed."""
    if isinstance(number, int):
        if number.bit_length() > 32:
            Limit.INTEGER_BITS.check(number.bit_length(), "this number")
    elif not isfinite(number):
        raise too_large()
    return number


def wrong_kind(wanted: str, value: Value, hint: str = "") -> Fault:
    return Fault(Code.OPERAND, f"expected {wanted}, but found {describe(value)}", hint)


def as_integer(value: Value) -> int:
    if type(value) is not int:
        hint = "`size(A)` is a rep's size" if type(value) is Rep else ""
        if isinstance(value, float) and value.is_integer():
            hint = "`/` gives a float; `//` gives an integer"
        raise wrong_kind("an integer", value, hint)
    return value


def as_count(value: Value, least: int = 0) -> int:
    if as_integer(value) < least:
        raise Fault(Code.BAD_VALUE, f"expected {least} or more, but found {shorten(spell(value))}")
    return value


def as_size(value: Value) -> int:
    """A number of coordinates, for each of which an index will be stored."""
    Limit.TUPLES.check(as_count(value, 1), "a matrix of this size")
    return value


def as_number(value: Value) -> Number:
    if not isinstance(value, NUMBERS):
        raise wrong_kind("a number", value)
    return value


def as_real(value: Value) -> float:
    if type(value) not in (int, float):
        raise wrong_kind("a real number", value)
    return float(value)


def as_truth(value: Value) -> bool:
    if type(value) is not bool:
        raise wrong_kind("`true` or `false`", value)
    return value


def as_condition(value: Value) -> bool:
    if not isinstance(value, int):
        if isinstance(value, Node):
            raise wrong_kind("a condition", value, "a model cannot branch on its data: multiply by a mask")
        raise wrong_kind("a condition", value, "compare it with something, as in `n > 0`")
    return bool(value)


def as_string(value: Value) -> str:
    if not isinstance(value, str):
        raise wrong_kind("a string", value, 'write it in quotes, as in "m-3m"')
    return value


def as_list(value: Value) -> Sequence[Value]:
    if not isinstance(value, LISTS):
        raise wrong_kind("a list", value, f"write `range({spell(value)})`" if type(value) is int else "")
    return value


def as_vector(value: Value) -> np.ndarray:
    """A flat list of numbers, in float64 or complex128."""
    kinds = set(map(type, as_list(value)))
    if not kinds <= {bool, *NUMBERS}:
        raise wrong_kind("numbers in this list", next(v for v in value if not isinstance(v, NUMBERS)))
    return np.array(value, complex if complex in kinds else float)


def as_coordinates(value: Value) -> tuple[float, ...]:
    """Real numbers: a list of them, a matrix row after row, or one alone."""
    if type(value) in (int, float):
        value = [value]
    elif is_matrix(value):
        Limit.STEPS.check(int(value.shape[0]) * int(value.shape[1]), "reading this matrix")
        value = to_dense(value).ravel().tolist()
    elif is_nested(value):
        Limit.STEPS.check(sum(len(as_list(row)) for row in value), "reading this matrix")
        value = [entry for row in value for entry in row]
    elif not isinstance(value, LISTS):
        raise wrong_kind("a list of numbers", value, "write the coordinates in square brackets: `[0, 0, 1]`")
    return tuple(map(as_real, value))


def as_rep(value: Value) -> Rep:
    if isinstance(value, Rep):
        return value
    hint = ""
    if type(value) is int:
        hint = f"write `{spell(value)}*Scalar`, or `tensors({spell(value)})` for a mix of tensors"
    elif isinstance(value, Node):
        hint = "`typeof(x)` is a value's rep"
    elif isinstance(value, GroupValue):
        hint = "the rep by which a group is declared is `V`"
    elif isinstance(value, str):
        irreps = translate_irreps(value)
        hint = f"under O(3), write `{irreps[1]}`" if irreps else "a rep is written without quotes"
    elif isinstance(value, list):
        hint = "join reps with `+`, as in `Scalar + V`"
    elif isinstance(value, PortType):
        hint = declared_only_hint(value)
    elif isinstance(value, Elements):
        hint = f"a set is no part of a rep: declare a value for each element as `V per {value.name}`"
    raise wrong_kind("a rep", value, hint)


def declared_only_hint(declared: PortType) -> str:
    """What to write where `Point` or `OneOf` stands in the place of a rep."""
    word = _type_text(declared).partition("(")[0]
    rep = shorten(str(declared.rep))
    return f"`{word}` is the whole type of an input or output, and `let` can name it; here, write `{rep}`"


def as_set(value: Value) -> Elements:
    if isinstance(value, Elements):
        return value
    hint = "declare one in the model, as in `set Atom`"
    if isinstance(value, Node):
        hint = "`setof(x)` is the set that a value is per"
    elif isinstance(value, Rep):
        hint = "a rep's sites are fixed in number; for elements that the data gives, declare `set Atom`"
    elif isinstance(value, str):
        hint = "a set is written without quotes"
    raise wrong_kind("a set", value, hint)


def as_sites_or_set(value: Value) -> Rep | Elements:
    """What a layer pools over."""
    if isinstance(value, Rep | Elements):
        return value
    hint = "there are no numbered axes: name a set, such as `Atom`, or the rep of some sites, such as `V[0]`"
    if isinstance(value, Node):
        hint = "this pools one value, over a set such as `setof(x)`; the larger of two is `y + relu(x - y)`"
    raise wrong_kind("a set or a rep", value, hint)


def as_connection(value: Value) -> Connection:
    if not isinstance(value, Connection):
        hint = "declare one as in `input links: Connection(V[1]) per lattice(8, 8)`"
        raise wrong_kind("a connection", value, hint)
    return value


def connection_hint(links: Connection) -> str:
    """What to write where a connection stands in the place of a value."""
    name, per = links.node.place.name, links.node.per
    assert per
    if not isinstance(per.definition, Lattice):
        return f"a link lies in two frames, so it is no value; `source(x, {per})` applies it to one"
    path = (
        [1, 2, -1, -2] if len(per.definition.sizes) > 1 else f"[1 for _ in range({per.definition.sizes[0]})]"
    )
    return f"a link lies in two frames, so it is no value; a loop is, as in `holonomy({name}, {path})`"


def as_group(value: Value) -> GroupValue:
    if not isinstance(value, GroupValue):
        if isinstance(value, str):
            raise wrong_kind("a group", value, "a group is written without quotes")
        raise wrong_kind("a group", value, "`emlpc groups` lists the stdlib's groups")
    return value


def as_node(value: Value) -> Node:
    if not isinstance(value, Node):
        hint = "a value is an input, or is computed from one; `param(R)` is a learned constant"
        if isinstance(value, Rep):
            hint = "a layer's first argument is a value: write `x |> f(R)` or `f(x, R)`"
        elif isinstance(value, list) and value and isinstance(value[0], Node):
            hint = "join the values with `concat`, or name each: `let a, b = ...`"
        elif isinstance(value, Elements):
            hint = f"`count({value.name})` is its size; name a set with `set` or `let`"
        elif isinstance(value, Connection):
            hint = connection_hint(value)
        raise wrong_kind("a value of the model", value, hint)
    return value


def as_nodes(value: Value) -> Node | list[Node]:
    """What a layer may return, and a stack carry: a value, or a list of them."""
    if type(value) is list and value:
        return [as_node(item) for item in value]
    return as_node(value)


def holds_nodes(value: Value) -> bool:
    """Whether it is a value of the model, or a list that begins with one."""
    first = value[0] if type(value) is list and value else value
    return type(first) is Node


def nodes_in(value: Value) -> list[Node]:
    """A value of the model alone, or those among a list's items."""
    items = value if type(value) is list else [value]
    return [item for item in items if type(item) is Node]
