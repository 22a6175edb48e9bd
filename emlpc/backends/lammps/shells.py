"""The energy of one rank's own atoms, with no more computed for its ghosts than that needs.

Ranks that exchange features compute nothing for ghosts, and have one set of atoms. For those that cannot,
shell 0 is the rank's own atoms, and shell k + 1 is shell k and then the rest of its neighbours. With two
layers of messages, the second is computed on shell 0, the first on shell 1, and the embedding on shell 2.
Each shell becomes a set, and so do the edges that end in it. The new graph's ports are

    species0, species1, ...   for each shell that reads them
    input0, input1, ...       for each input with a default, which has one value for all atoms
    offsets0, offsets1, ...   for each list of edges
    energies                  of the atoms of shell 0
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from emlpc.backends.lammps.exchange import ATOMS
from emlpc.backends.lammps.locality import LocalEnergy
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, BlockGraph, Port, Term
from emlpc.ir.graphs import downstream

ENERGIES = "energies"


class ShellEdges(NamedTuple):
    """The edges shorter than `cutoff` whose targets are in the `shell`, in one of the two graphs."""

    shell: int
    cutoff: float
    exchanges: bool


class Shells:
    """`graph` has the set `Edge{n}` for each of the `lists` after those that are `taken`.

    A value that is computed on a shell reaches a smaller one along a set in `narrowings`, which has
    an edge from each atom of the smaller shell to itself.
    """

    def __init__(self, energy: LocalEnergy, exchanges: bool, taken: Sequence[ShellEdges] = ()) -> None:
        self._energy, self.exchanges, old = energy, exchanges, energy.graph
        self.lists = list(taken)
        self.narrowings: dict[str, int] = {}  # each one's smaller shell
        self._inputs: dict[str, Port] = {}
        self._edges: dict[str, sets.Set] = {}
        self._made: dict[tuple[Block, int], Block] = {}
        self._shells = self._shells_to_compute()
        for block in energy.blocks:
            for shell in self._shells[block]:
                self._made[block, shell] = self._on_shell(block, shell)
        self.count = 2 + max(edges.shell for edges in self.lists)
        atoms = {name: sets.Plain(name) for name in map(self._atoms, range(self.count))}
        self.graph: BlockGraph = replace(
            old,
            inputs=self._inputs,
            outputs={ENERGIES: replace(old.outputs[energy.output], per=self._atoms(0))},
            results={ENERGIES: (self._made[energy.total, 0],)},
            sets=atoms | self._edges,
            nonempty=(),
        )

    @property
    def reach(self) -> float:
        """How far from the rank's own atoms the last shell can lie."""
        own = [x for x in self.lists if x.exchanges == self.exchanges]
        return sum(max(x.cutoff for x in own if x.shell == k) for k in range(self.count - 1))

    def _shells_to_compute(self) -> dict[Block, list[int]]:
        """A value of an atom that has heard its neighbours is computed once, on the largest shell.

        Any other is computed for each shell that reads it: an embedding, or a value of an edge.
        """
        energy = self._energy
        has_heard = downstream(energy.blocks, lambda block: isinstance(block.op, blocks.Pool))
        wanted: dict[Block, set[int]] = defaultdict(set, {energy.total: {0}})
        shells = {}
        for block in reversed(energy.blocks):
            if block in energy.constants:
                shells[block] = [0]
            elif block in has_heard and energy.per[block] == energy.atoms:
                shells[block] = [max(wanted[block])]
            else:
                shells[block] = sorted(wanted[block])
            for x in block.inputs:
                wanted[x].update(shell + self._steps_out(block) for shell in shells[block])
        return shells

    def _on_shell(self, block: Block, shell: int) -> Block:
        energy, op = self._energy, block.op
        if found := energy.offsets.get(block):
            edges = self._set(found.edges, shell)
            name = edges.replace("Edge", "offsets")
            self._inputs[name] = replace(energy.graph.inputs[energy.position], per=edges, point=False)
            read = replace(block, op=blocks.Read(name, found.piece), inputs=())
            scaled = replace(block, op=blocks.Linear((Term(found.factor),)), inputs=(read,))
            return read if found.factor == 1 else scaled
        inputs = tuple(self._value(x, shell + self._steps_out(block)) for x in block.inputs)
        if isinstance(op, blocks.Watch) or op == blocks.Pool(energy.atoms, "sum"):
            return inputs[0]
        if isinstance(op, blocks.Read) and op.port in energy.defaults:
            name, port = f"input{list(energy.defaults).index(op.port)}", energy.defaults[op.port]
            self._inputs[name], read = replace(port, per=None), replace(block, op=replace(op, port=name))
            spread = replace(block, op=blocks.Gather(self._atoms(shell), "sample"), inputs=(read,))
            return spread if port.per else read
        if isinstance(op, blocks.Read):
            name = f"species{shell}"
            self._inputs[name] = replace(energy.graph.inputs[op.port], per=self._atoms(shell), default=None)
            op = replace(op, port=name)
        elif isinstance(op, blocks.Gather | blocks.Pool | blocks.Noise) and op.per:
            op = replace(op, per=self._set(op.per, shell))
        return replace(block, op=op, inputs=inputs)

    def _value(self, x: Block, shell: int) -> Block:
        if x in self._energy.constants:
            return self._made[x, 0]
        if (x, shell) not in self._made:
            [larger] = self._shells[x]
            name = f"Same{shell}in{larger}"
            self.narrowings[name] = shell
            self._edges[name] = sets.Listed(name, f"Atom{larger}", f"Atom{shell}")
            picked = replace(x, op=blocks.Gather(name, "source"), inputs=(self._made[x, larger],))
            self._made[x, shell] = replace(x, op=blocks.Pool(name, "sum"), inputs=(picked,))
        return self._made[x, shell]

    def _set(self, name: str, shell: int) -> str:
        edges = self._energy.edges.get(name)
        if not isinstance(edges, sets.Neighbours):
            return self._atoms(shell)
        if (listed := ShellEdges(shell, float(edges.cutoff), self.exchanges)) not in self.lists:
            self.lists.append(listed)
        name = f"Edge{self.lists.index(listed)}"
        self._edges[name] = sets.Listed(name, self._atoms(shell + 1), self._atoms(shell))
        return name

    def _atoms(self, shell: int) -> str:
        return ATOMS if self.exchanges else f"Atom{shell}"

    def _steps_out(self, block: Block) -> int:
        """1 if it reads its input on the next shell."""
        return int(not self.exchanges and isinstance(block.op, blocks.Gather) and block.op.end == "source")
