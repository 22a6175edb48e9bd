"""A model's `loss` statements, and what they alone may read: `data`, `normal` and `uniform`."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.ports import port
from emlpc.ir import blocks
from emlpc.ir.graphs import in_order
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.interface import Input, Output
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


def model_loss(place: Place, x: Node) -> Node:
    """Training takes the mean of x. Only `Scalar`s are admitted, so that mean is invariant."""
    joining.refuse_points([x], "a loss")
    if [*x.rep.kinds] != [SCALAR]:
        message = f"a loss must be made of `Scalar`s, but `{place.name}` is `{x.rep}`"
        hint = "`inner(x)` gives squared lengths, and `norm(x)` lengths"
        if sites := [site for kind in x.rep.kinds if kind.fibre.is_scalar for site in kind.sites]:
            hint = f"pool its sites, as in `mean(x, {sites[0]})`"
        label = f"{x.rep.group} moves it, so the loss would not be invariant" if x.rep.size else "it is empty"
        raise Fault(Code.LOSS, message, hint, label)
    return Loss().node(place, [x], x.rep)


@dataclass(frozen=True)
class Loss(Output):
    title = "loss"


@layer("data")
def data(place: Place, y: Node) -> Node:
    """The training data for the output y. Only a `loss` may read it."""
    if type(y.op) is not Output:
        hint = "name an `output` itself, as in `y - data(y)`"
        if isinstance(y.op, Input):
            hint = f"an input is its own data: write `{y.place.name}`"
        raise Fault(Code.LOSS, "`data` takes one of the model's outputs, and this is none", hint)
    return Node(Given("data", y.place.name), (), y.rep, place, y.per, y.point, y.op.logits)


@layer("normal")
def normal(place: Place, group: Group, R: Rep, S: Elements | None = None) -> Node:
    """Standard normal noise of the rep R, for each sample or each element of S. Only a `loss` may read it."""
    checks.require_target(R, Rep.scalar(group))
    if fibre := checks.stretched_fibre(R):
        message = f"`normal` needs a rep that keeps lengths, which {group} does not on `{fibre}`"
        label = "the group would change the noise's distribution, so the loss would not be invariant"
        hint = "multiply a value of that rep by noise of `Scalar`s, as in `x*normal(Scalar)`"
        raise Fault(Code.NOT_ORTHOGONAL, message, hint, label)
    return Node(Given("normal"), (), R, place, S)


@layer("uniform")
def uniform(place: Place, group: Group, S: Elements | None = None) -> Node:
    """A random `Scalar` in [0, 1), for each sample or each element of S. Only a `loss` may read it."""
    return Node(Given("uniform"), (), Rep.scalar(group), place, S)


@dataclass(frozen=True)
class Given(LayerOp):
    """A value that training supplies: noise, or the data of an `output`."""

    what: blocks.Supplied
    output: str | None = None

    reads_whole_sets = True

    @property
    def title(self) -> str:
        return self.what

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        pieces = enumerate(port(node.rep).pieces)
        given = [b.block(blocks.Given(self.what, self.output, k, b.per), [], x.shape) for k, x in pieces]
        return b.collect((term.summand, block) for term, block in zip(node.rep.terms, given, strict=True))

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return node.rep.to_balanced(ref.given[node]) if self.output else ref.given[node]


def given_to(node: Node) -> Node | None:
    """The first noise or data that a value is computed from, if there is any."""
    return next((source for source in in_order([node]) if isinstance(source.op, Given)), None)
