"""What every built-in layer provides, and the table of their names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from emlpc.algebra.reps.rep import Rep
from emlpc.expansion.builder import Builder, Value
from emlpc.ir.typed import Elements, Node, Op, Place
from emlpc.layers import joining
from emlpc.layers.reference import Reference, Vector

Rule = TypeVar("Rule", bound=Callable[..., object])

LAYERS: dict[str, Callable[..., Any]] = {}
# In checkpoints of formats 1 and 2 no product is split, and norms add an epsilon to plain data too.
AS_RELEASED = ContextVar("as_released", default=False)


def layer(name: str) -> Callable[[Rule], Rule]:
    """Make a typing rule callable from programs.

    The rule's parameters after `place` are the layer's, and their annotations say what each accepts.
    Editors show the first line of its docstring.
    """

    def enter(rule: Rule) -> Rule:
        LAYERS[name] = rule
        return rule

    return enter


class LayerOp(Op, ABC):
    """What a node computes. A subclass is a frozen dataclass that holds the layer's options.

    It acts on each element of a set alone, and so needs no code for sets, unless it is a `SetOp`.
    """

    @property
    def keeps_units(self) -> bool:
        """Whether it has no weight and no constant, so that its inputs' units alone decide its result's."""
        return False

    def node(self, place: Place, inputs: Sequence[Node], rep: Rep, point: bool | None = None) -> Node:
        """This op, applied to `inputs`, with a result of the type `rep`.

        Points are refused, unless the rule has checked them itself, and says whether the result is one.
        """
        if point is None:
            joining.refuse_points(inputs, "this layer")
        per = joining.common_set(inputs)
        joined = tuple(spread(place, x, per) for x in inputs)
        return Node(self, joined, rep, place, per, bool(point))

    @property
    def reads_whole_sets(self) -> bool:
        """Whether `meaning` takes and gives a value per element as one array, (elements, size)."""
        return False

    @abstractmethod
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """The result's blocks, from those of the inputs."""

    @abstractmethod
    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """The result for one sample or element. It and the inputs are vectors, in their written order."""


class SetOp(LayerOp):
    """An op that moves data between elements."""

    @property
    def reads_whole_sets(self) -> bool:
        return True


def spread(place: Place, x: Node, per: Elements | None) -> Node:
    """A value per sample, given to each of the sample's elements. Any other value stays as it is."""
    return Node(Spread(), (x,), x.rep, place, per, x.point, x.labels) if per and not x.per else x


@dataclass(frozen=True)
class Spread(SetOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        assert node.per
        return {kind: b.spread(x, node.per) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return ref.xp.broadcast_to(xs[0], (ref.members(node.per).count, node.rep.size))


def op_of(node: Node) -> LayerOp:
    assert isinstance(node.op, LayerOp)
    return node.op
