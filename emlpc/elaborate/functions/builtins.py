"""Functions written in Python. Their signatures give the names, kinds and defaults of their arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, signature
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from emlpc.algebra.matrices import Array, Matrix
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Span
from emlpc.elaborate.functions.linalg import as_matrix
from emlpc.elaborate.state import values
from emlpc.elaborate.state.scopes import Context
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import GroupValue, Value, View
from emlpc.ir.typed import Connection, Elements, Node
from emlpc.syntax import tree

Count = Annotated[int, values.as_count]
Size = Annotated[int, values.as_size]
Vector = Annotated[Array, values.as_vector]
Items = Annotated[Sequence[Value], values.as_list]


def _one_or_several(check: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda value: [*map(check, value)] if isinstance(value, values.LISTS) else check(value)


_CHECKS: dict[object, Callable[[Value], Value]] = {
    bool: values.as_truth,
    int: values.as_integer,
    float: values.as_real,
    complex: values.as_number,
    str: values.as_string,
    Rep: values.as_rep,
    GroupValue: values.as_group,
    Node: values.as_node,
    Elements: values.as_set,
    Connection: values.as_connection,
    frozenset({Rep, Elements}): values.as_sites_or_set,
    Sequence[int]: lambda value: tuple(map(values.as_integer, values.as_list(value))),
    Sequence[float]: values.as_coordinates,
    frozenset({float, Sequence[float]}): lambda value: (
        values.as_real(value) if type(value) in (int, float) else values.as_coordinates(value)
    ),
    frozenset({int, Sequence[int]}): _one_or_several(values.as_integer),
    frozenset({str, Sequence[str]}): _one_or_several(values.as_string),
    object: lambda value: value,
}


class Given(NamedTuple):
    """An evaluated argument."""

    value: Value
    span: Span
    keyword: tree.Name | None = None


class Site(NamedTuple):
    """The call in progress. A built-in that needs it takes it as its first parameter, `site`."""

    session: Session
    context: Context
    name: str
    arguments: Sequence[tuple[str, Given]] = ()

    @property
    def view(self) -> View:
        return self.session.view(self.context, self.name)

    def spend(self, steps: int) -> None:
        self.session.spend(steps)


@dataclass(frozen=True)
class Signature:
    """`rest` names the parameter that takes any further arguments; those after it need their keywords."""

    name: str
    usage: str
    positional: tuple[str, ...]
    required: tuple[str, ...]
    keywords: tuple[str, ...]
    rest: str | None = None


@dataclass(frozen=True, eq=False)
class Builtin:
    """`remembered` marks those that are costly, and depend only on their arguments and the group in use."""

    name: str
    function: Callable[..., Value]
    remembered: bool = False

    @cached_property
    def _all(self) -> list[Parameter]:
        return list(signature(self.function).parameters.values())

    @cached_property
    def takes_factor(self) -> bool:
        """Whether it makes a rep from the group in use, so that an index may pick a factor."""
        return self.hidden == "site" and signature(self.function).return_annotation is Rep

    @cached_property
    def hidden(self) -> str | None:
        """The first parameter, if it is not the caller's to give: `site`, or a layer's `place`."""
        return self._all[0].name if self._all[0].name in ("site", "place") else None

    @cached_property
    def takes_group(self) -> bool:
        """Whether a layer asks for the group in use, with a parameter `group` straight after `place`."""
        return [parameter.name for parameter in self._all[:2]] == ["place", "group"]

    @cached_property
    def gives_set(self) -> bool:
        return signature(self.function).return_annotation is Elements

    @cached_property
    def parameters(self) -> list[Parameter]:
        return self._all[bool(self.hidden) + self.takes_group :]

    @cached_property
    def signature(self) -> Signature:
        named = [p for p in self.parameters if p.kind != p.VAR_POSITIONAL]
        usage = f"{self.name}({', '.join(map(_usage, self.parameters))})" if self.parameters else self.name
        return Signature(
            self.name,
            usage,
            positional=tuple(p.name for p in named if p.kind != p.KEYWORD_ONLY),
            required=tuple(p.name for p in named if p.default is p.empty),
            keywords=tuple(p.name for p in named),
            rest=next((p.name for p in self.parameters if p.kind == p.VAR_POSITIONAL), None),
        )

    @property
    def usage(self) -> str:
        return self.signature.usage

    @cached_property
    def _kinds(self) -> dict[str, Any]:
        return {parameter.name: _kind(parameter.annotation) for parameter in self.parameters}

    def accepts(self, count: int | None) -> bool:
        if count is None:
            return not self.parameters
        shape = self.signature
        return count >= len(shape.required) and (shape.rest is not None or count <= len(shape.keywords))

    def check(self, parameter: str, value: Value, session: Session) -> Value:
        """An argument in the form that the function takes."""
        if isinstance(value, values.LISTS) and self.name != "len":
            session.spend(len(value))
        kind = self._kinds[parameter]
        return as_matrix(value, session) if kind is Matrix else kind(value)


def _kind(annotation: Any) -> Any:
    """What checks an argument of this type. `None` is only ever a default, which no caller can write."""
    if annotation is not Matrix and get_origin(annotation) in (Union, UnionType):
        options = [option for option in get_args(annotation) if option is not NoneType]
        annotation = options[0] if len(options) == 1 else frozenset(options)
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    return Matrix if annotation is Matrix else _CHECKS[annotation]


def _usage(parameter: Parameter) -> str:
    if parameter.kind == parameter.VAR_POSITIONAL:
        return f"{parameter.name.removesuffix('s')}, ..."
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={'…' if parameter.default is None else values.spell(parameter.default)}"


def table(functions: dict[str, Callable[..., Value]], remembered: bool = False) -> dict[str, Builtin]:
    return {name: Builtin(name, function, remembered) for name, function in functions.items()}
