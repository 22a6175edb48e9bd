"""The typed graph: one node for each application of a built-in layer, with the rep of its result."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count
from typing import TYPE_CHECKING

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Label, Source, Span
from emlpc.ir import sets
from emlpc.ir.graphs import in_order
from emlpc.ir.sizes import BATCH

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Place:
    """Where a layer is applied. `name`, such as `inertia/emlp0/linear0`, prefixes its weights' names.

    Layers with one name share their weights. `calls` is the chain of layer calls that led to `span`.
    """

    name: str
    span: Span | None = field(default=None, compare=False)
    calls: tuple[Label, ...] = field(default=(), compare=False)


class Op:
    """What a node computes. The ops themselves are in `layers/`, each beside its typing rule."""

    @property
    def title(self) -> str:
        """What to call it in comments and tables."""
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Elements:
    """A set, as a program holds it. Sets with one definition are the same set, whatever they are called.

    For `neighbours` and `nearest`, `offsets` holds the one node that `offsets(...)` always gives.
    """

    definition: sets.Set
    name: str = field(compare=False)
    offsets: list["Node"] = field(default_factory=list, compare=False, repr=False)

    def at(self, end: sets.End) -> "Elements | None":
        """The set at one end of edges. None stands for the samples."""
        name = sets.set_at(self.definition, end)
        return Elements(sets.Plain(name), name) if name else None

    @property
    def parent(self) -> "Elements | None":
        return self.at(sets.parent_end(self.definition))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class PortType:
    """The declared type of an input or output. With `labels`, the rep has a `Scalar` for each.

    A `connection` holds matrices on the rep.
    """

    rep: Rep
    per: Elements | None = None
    point: bool = False
    labels: tuple[sets.Label, ...] | None = None
    connection: bool = False


@dataclass(frozen=True, eq=False)
class Node:
    """A value of the type `rep` for each element of the set `per`, or else for each sample.

    A `point` also moves under translations. A value with `labels` is an input's one-hot vector.
    """

    op: Op
    inputs: tuple["Node", ...] = field(repr=False)
    rep: Rep
    place: Place
    per: Elements | None = None
    point: bool = False
    labels: tuple[sets.Label, ...] | None = None


@dataclass(frozen=True, eq=False)
class Connection:
    """An input of matrices on `rep`, as a program holds it. It is no value, so no layer can misread it."""

    node: Node
    rep: Rep


@dataclass(frozen=True)
class Origin:
    """All that a model was made from. `files` holds what it imported (text) or loaded (bytes)."""

    source: Source
    model: str
    defines: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | bytes] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TypedGraph:
    """A model. `inputs` come from `model_input`, and `outputs` from `model_output`.

    The last outputs are the `losses`, from `model_loss`. `hidden` has the values of the model's own `let`s.
    """

    name: str
    group: Group
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    origin: Origin
    span: Span | None = None
    declared_sets: tuple[Elements, ...] = ()
    losses: tuple[str, ...] = ()
    hidden: Mapping[str, Node] = field(default_factory=dict)

    @cached_property
    def set_names(self) -> dict[Elements, str]:
        """Every set, after those at its ends, with an identifier that no other set has.

        A `set` statement's name stands as it is. Two calls of a layer may both call their sets `Pair`:
        the second is then `Pair_2`. A set without a name, `pairs(Atom)`, is `pairs_Atom`.
        """
        names: dict[Elements, str] = {}
        for declared in self.declared_sets:  # each comes after those at its ends
            names.setdefault(declared, declared.name)
        taken = {BATCH.name, *self.inputs, *self.outputs, *(one.name for one in self.declared_sets)}
        for per in dict.fromkeys(node.per for node in self.nodes if node.per):
            for one in per.at("source"), per.at("target"), per:
                if one is None or one in names:
                    continue
                stem = one.name if one.name.isidentifier() else "_".join(re.findall(r"\w+", one.name))
                spellings = chain([stem], (f"{stem}_{k}" for k in count(2)))
                names[one] = next(spelling for spelling in spellings if spelling not in taken)
                taken.add(names[one])
        return names

    @cached_property
    def nodes(self) -> list[Node]:
        """The inputs and all that the outputs need, each after what it reads."""
        return in_order([*self.inputs.values(), *self.outputs.values()])

    @cached_property
    def kinds(self) -> dict[Summand, Summand]:
        """One spelling for each kind of summand, the first met, so that equal kinds get one basis."""
        met = (kind for node in self.nodes for kind in node.rep.kinds)
        return {kind: kind for kind in dict.fromkeys([SCALAR, *met])}

    @cached_property
    def spellings(self) -> dict[Summand, str]:
        """Each kind as weights' names spell it: distinct, and with no dot, which PyTorch forbids."""
        used: Counter[str] = Counter()
        spellings = {}
        for kind in self.kinds:
            text = str(kind).replace(".T", "'").replace(".", "_").replace(" ", "")
            used[text] += 1
            spellings[kind] = text if used[text] == 1 else f"{text}#{used[text]}"
        return spellings

    def weight_name(self, node: Node, *parts: str | Summand) -> str:
        """A name under the node's place, such as `y/linear0/V->V`."""
        spelt = (part if isinstance(part, str) else self.spellings[part] for part in parts)
        return f"{node.place.name}/{''.join(spelt)}"

    @cached_property
    def dag(self) -> "nx.DiGraph":
        """The nodes as a frozen networkx graph, with an edge along each flow of data."""
        import networkx as nx  # not at the top: it takes as long to import as a small model takes to check

        dag: nx.DiGraph = nx.DiGraph()
        dag.add_nodes_from(self.nodes)
        dag.add_edges_from((source, node) for node in self.nodes for source in node.inputs)
        return nx.freeze(dag)
