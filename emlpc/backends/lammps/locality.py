"""Whether an energy is a sum over atoms of terms that read only their neighbours, as MPI ranks need."""

from typing import NamedTuple, NoReturn

from emlpc.diagnostics import Code, Fault
from emlpc.ir import blocks, sets
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Port
from emlpc.ir.graphs import in_order
from emlpc.passes.reversals import without_reversals
from emlpc.samples.records import matching

_LOCAL_HINT = (
    "LAMMPS needs `energy = sum(e, Atom)`, where e reads only the species and `offsets` of `neighbours`"
)


class ScaledOffsets(NamedTuple):
    """A block that is `factor` times one piece of the offsets of the set `edges`."""

    edges: str
    piece: int
    factor: float


def refuse(reason: str, hint: str = _LOCAL_HINT) -> NoReturn:
    raise Fault(Code.NOT_A_POTENTIAL, f"this model cannot run in LAMMPS: {reason}", hint)


class LocalEnergy:
    """The blocks of an energy that is local. Making one of any other raises a `Fault` that says why.

    `blocks` stops at the `offsets`, so it holds no position. The `constants` are made of weights, and of the
    sample's inputs. Each input but the `species` is among the `defaults`, and has one value for all atoms.
    """

    def __init__(self, graph: BlockGraph, output: str) -> None:
        graph = without_reversals(graph, output)
        self.graph, self.output, self.per = graph, output, block_sets(graph)
        if graph.outputs[output].per or graph.outputs[output].size != 1:
            refuse(f"`{output}` is not one number for each sample")
        [self.total] = graph.results[output]
        every = in_order([self.total])
        self.edges = {name: graph.sets[name] for name in map(self.per.get, every) if name}
        self.atoms, self.position = self._atoms()
        self.offsets = {block: found for block in every if (found := self._as_offsets(block))}
        read = {self.total}
        for block in reversed(every):
            if block in read and block not in self.offsets:
                read.update(block.inputs)
        self.blocks = [block for block in every if block in read]
        self.species = self._species()
        self.constants: set[Block] = set()
        self.defaults: dict[str, Port] = {}
        for block in self.blocks:
            if block not in self.offsets:
                self._check(block)
        if self.total in self.constants or not self.offsets:
            refuse(f"`{output}` does not depend on any `offsets`")

    def _atoms(self) -> tuple[str, str]:
        """The names of the one plain set, and of its input of positions. `edges` keeps the other sets."""
        plain = [name for name, one in self.edges.items() if isinstance(one, sets.Plain)]
        positions = set()
        for name, one in self.edges.items():
            if isinstance(one, sets.Neighbours):
                positions.add(one.position)
            elif name not in plain:
                kind = {sets.Nearest: "`nearest`", sets.Pairs: "`pairs`", sets.Listed: "listed"}
                refuse(f"the set `{name}` is {kind.get(type(one), 'a lattice')}, and has no cutoff")
        if len(plain) != 1 or len(positions) != 1:
            refuse("its energy must read one set of atoms, and `neighbours` of one input of positions")
        del self.edges[plain[0]]
        [position] = positions
        if self.graph.inputs[position].size != 3:
            refuse(f"`{position}` has {self.graph.inputs[position].size} coordinates, not 3")
        return plain[0], position

    def _species(self) -> str | None:
        """The atoms' input of labels that LAMMPS's types stand for. Any others must have defaults."""
        inputs, read = self.graph.inputs, {x.op.port for x in self.blocks if isinstance(x.op, blocks.Read)}
        names = [name for name, x in inputs.items() if name in read and x.labels and x.per == self.atoms]
        needed = [name for name in names if inputs[name].default is None]
        return next(iter([*needed, *matching("species", names), *names]), None)

    def _as_offsets(self, block: Block) -> ScaledOffsets | None:
        """`offsets` expands into source − target, plus shifts · cell if the set has a cell."""
        name = self.per[block] or ""
        edges = self.edges.get(name)
        if not (isinstance(edges, sets.Neighbours) and isinstance(block.op, blocks.Linear)):
            return None
        factors: dict[object, float] = {}
        pieces = set()
        for term, x in zip(block.op.terms, block.inputs, strict=True):
            if not (isinstance(term.mixing, int | float) and x.inputs):
                return None
            below = _unwatched(x.inputs[0]).op
            if (
                isinstance(x.op, blocks.Gather)
                and isinstance(below, blocks.Read)
                and below.port == self.position
            ):
                factors[x.op.end] = term.mixing
                pieces.add(below.piece)
            elif isinstance(x.op, blocks.Couple) and isinstance(below, blocks.Shifts):
                factors["shift"] = term.mixing
        factor = factors.get("source", 0.0)
        wanted = {"source": factor, "target": -factor} | ({"shift": factor} if edges.cell else {})
        is_offsets = factors == wanted and len(block.inputs) == len(wanted) and len(pieces) == 1
        return ScaledOffsets(name, pieces.pop(), factor) if is_offsets else None

    def _check(self, block: Block) -> None:
        op, place = block.op, f"`{self.graph.layers[block.layer].name}`"
        varying = [x for x in block.inputs if x not in self.constants]
        is_per_sample = self.per[block] is None
        if is_per_sample and not varying and (op.on_each_row or isinstance(op, blocks.Watch | blocks.Noise)):
            self.constants.add(block)
        elif isinstance(op, blocks.Read):
            self._check_input(op.port, block)
        elif isinstance(op, blocks.Grad):
            refuse(f"its energy reads the derivative {place}")
        elif isinstance(op, blocks.Attend) or (op == blocks.Gather(self.atoms, "sample") and varying):
            refuse(f"at {place}, each atom reads all the others")
        elif is_per_sample and not _keeps_a_sum(block, len(varying)):
            refuse(f"at {place}, the energy stops being a plain sum over atoms")

    def _check_input(self, name: str, block: Block) -> None:
        port = self.graph.inputs[name]
        if name == self.position or name in (getattr(one, "cell", None) for one in self.edges.values()):
            refuse(f"its energy reads the input `{name}` itself, and not only `offsets`")
        if name == self.species:
            return
        if port.default is None or port.point or port.per not in (None, self.atoms):
            hint = "an input of the sample or of the atoms needs a default, and may hold no points"
            refuse(
                f"its energy reads the input `{name}`, and LAMMPS gives only positions and atom types", hint
            )
        self.defaults[name] = port
        if not port.per:
            self.constants.add(block)


def _unwatched(block: Block) -> Block:
    return _unwatched(block.inputs[0]) if isinstance(block.op, blocks.Watch) else block


def _keeps_a_sum(block: Block, varying: int) -> bool:
    """Whether it is a sum over atoms, given that its `varying` inputs are. A constant term would not be."""
    match block.op:
        case blocks.Pool(_, how):
            return how == "sum"
        case blocks.Couple():
            return varying == 1
    return block.op.is_linear and varying == len(block.inputs)
