"""What every built-in layer provides, and the table of their names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from emlpc.algebra.reps.rep import Rep
from emlpc.expansion.builder import Builder, Value
from emlpc.ir.typed import Node, Op, Place
from emlpc.layers.reference import Reference, Vector

Rule = TypeVar("Rule", bound=Callable[..., Node])

LAYERS: dict[str, Callable[..., Node]] = {}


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
    """What a node computes. A subclass is a frozen dataclass that holds the layer's options."""

    def node(self, place: Place, inputs: Sequence[Node], rep: Rep) -> Node:
        """This op, applied to `inputs`, with a result of the type `rep`."""
        return Node(self, tuple(inputs), rep, place)

    @abstractmethod
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """The result's blocks, from those of the inputs."""

    @abstractmethod
    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """The result for one sample, from the inputs. All are vectors in their reps' written order."""


def op_of(node: Node) -> LayerOp:
    assert isinstance(node.op, LayerOp)
    return node.op
