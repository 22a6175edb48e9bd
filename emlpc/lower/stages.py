"""Cutting a tensor program into stages that can each run on a few rows at a time.

Most ops work row by row, on one set's elements. Only gathers and sums over edges tie rows together, so only
what those read or write has to be held whole. A stage is all the work on one set between two such ties.
In a message-passing layer, one stage gathers the sources' features, makes the messages and adds them to
their targets. A chunk of edges at a time, it never holds the messages of all edges.

A wide value that a later stage needs, as a derivative does, is computed again there. A narrow one is kept.
"""

from collections import defaultdict
from dataclasses import dataclass

from emlpc.ir import sets
from emlpc.ir import tensors as t
from emlpc.ir.program import Program, Statement
from emlpc.ir.sizes import BATCH, Symbol, per_row, symbols
from emlpc.ir.tensors import Tensor

# The most numbers on a row of a value that is kept for a later stage. Edges far outnumber their ends.
_KEPT_ON_EDGES, _KEPT_ON_ELEMENTS = 32, 1024
_CHEAP = t.Reshape | t.Transpose | t.Slice | t.Scale | t.Broadcast | t.Pad


@dataclass(frozen=True)
class Stage:
    """`statements` see only a chunk of the `rows`, and of each tensor in `chunked`; `whole` they see whole.

    Its `results` are joined along the rows. Each of its `sums` is a `Segment`, to which every chunk adds.
    """

    rows: Symbol
    statements: tuple[Statement, ...]
    whole: tuple[Tensor, ...]
    chunked: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    sums: tuple[Tensor, ...]


def stages(program: Program) -> list[Stage | Statement]:
    """The stages, and the statements that belong to none, in an order in which they can run."""
    return _Cutting(program).steps()


class _Cutting:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.statements = {statement.tensor: statement for statement in program.statements}
        self.local = {y: rows for y in self.statements if (rows := _works_by_rows(y))}
        self.summed = {y: rows for y in self.statements if (rows := _sums_rows(y))}
        self.levels: dict[Tensor, int] = {}  # the ties before it. Stages of one level are independent.
        self.wanted: dict[tuple[int, Symbol], dict[Tensor, None]] = defaultdict(dict)  # results and sums
        for y in self.statements:
            self._place(y)
        for y in program.outputs.values():
            self._keep(y)

    def _place(self, y: Tensor) -> None:
        """Find its level, and keep whatever it reads whole."""
        if y in self.summed:
            level = max(self.levels[x] for x in y.inputs)
            self.wanted[level, self.summed[y]][y] = None
            self.levels[y] = level + 1
            return
        whole = [x for k, x in enumerate(y.inputs) if not (y in self.local and _is_chunked(y, k))]
        self.levels[y] = max((self.levels[x] + (x in self.local and x in whole) for x in y.inputs), default=0)
        for x in whole:
            self._keep(x)
        # A maximum's derivative looks for the entries that equal it. Computed again, they might not.
        if isinstance(y.op, t.Reduce) and y.op.how == "max" and y.inputs[0].op != t.Map("stop_gradient"):
            self._keep(y.inputs[0])

    def _keep(self, x: Tensor) -> None:
        if x in self.local:
            self.wanted[self.levels[x], self.local[x]][x] = None

    def steps(self) -> list[Stage | Statement]:
        others = (y for y in self.statements if y not in self.local and y not in self.summed)
        steps: list[tuple[float, Stage | Statement]] = [(self.levels[y], self.statements[y]) for y in others]
        while self.wanted:  # from the last, as a stage adds to what the earlier ones must give
            level, rows = max(self.wanted)
            steps.append((level + 0.5, self._stage(level, rows)))
        return [step for _, step in sorted(steps, key=lambda pair: pair[0])]

    def _stage(self, level: int, rows: Symbol) -> Stage:
        """Walk back from its results, up to values that are given or kept."""
        wanted = self.wanted.pop((level, rows))
        inside: set[Tensor] = set()
        whole: dict[Tensor, None] = {}
        chunked: dict[Tensor, None] = {}
        waiting = [x for y in wanted for x in (y.inputs if y in self.summed else [y])]
        while waiting:
            y = waiting.pop()
            if y in inside or y in chunked:
                continue
            if y not in self.local or (self.levels[y] < level and self._is_worth_keeping(y)):
                self._keep(y)
                chunked[y] = None
                continue
            inside.add(y)
            waiting += (x for k, x in enumerate(y.inputs) if _is_chunked(y, k))
            whole |= {x: None for k, x in enumerate(y.inputs) if not _is_chunked(y, k)}
        statements = tuple(statement for y, statement in self.statements.items() if y in inside)
        results = tuple(y for y in wanted if y not in self.summed)
        sums = tuple(y for y in wanted if y in self.summed)
        return Stage(rows, statements, tuple(whole), tuple(chunked), results, sums)

    def _is_worth_keeping(self, y: Tensor) -> bool:
        rows = self.local[y]
        if y in self.wanted.get((self.levels[y], rows), ()):
            return True
        on_edges = isinstance(self.program.graph.sets.get(rows.name.partition(".")[0]), sets.Edges)
        is_narrow = per_row(y.shape) <= (_KEPT_ON_EDGES if on_edges else _KEPT_ON_ELEMENTS)
        return is_narrow and not isinstance(y.op, _CHEAP)


def _rows(x: Tensor) -> Symbol | None:
    """The set along which it has its rows. Slots belong to their tile, or to their row of a table."""
    found = [size for size in symbols(x.shape) if not size.name.endswith(".slot")]
    return found[0] if len(found) == 1 and found[0] != BATCH else None


def _is_chunked(y: Tensor, k: int) -> bool:
    """Whether a chunk of y's rows reads only those rows of input k."""
    x = y.inputs[k]
    if isinstance(y.op, t.Gather) and k == 0 and isinstance(x.shape[y.op.axis], Symbol):
        return False
    return _rows(y) in x.shape


def _works_by_rows(y: Tensor) -> Symbol | None:
    if isinstance(y.op, t.Argument | t.Noise | t.Blank):
        return None
    if isinstance(y.op, t.Segment) and isinstance(y.shape[y.op.axis], Symbol):
        return None
    return _rows(y) if all(x.shape.count(_rows(y)) <= 1 for x in y.inputs) else None


def _sums_rows(y: Tensor) -> Symbol | None:
    """The rows that it adds up by their indices, if it is such a sum."""
    if not (isinstance(y.op, t.Segment) and y.op.how == "sum"):
        return None
    x, index = y.inputs
    return _rows(x) if _rows(x) == _rows(index) == index.shape[0] else None
