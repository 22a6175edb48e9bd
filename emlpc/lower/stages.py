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
    statements = {statement.tensor: statement for statement in program.statements}
    local = {y: rows for y in statements if (rows := _works_by_rows(y))}
    summed = {y: rows for y in statements if (rows := _sums_rows(y))}

    # A tensor's level counts the ties before it. Stages of one level do not depend on each other.
    levels: dict[Tensor, int] = {}
    for y in statements:
        tied = (x in local and not (y in local and _is_chunked(y, k)) for k, x in enumerate(y.inputs))
        levels[y] = max((levels[x] + tie for x, tie in zip(y.inputs, tied, strict=True)), default=0)
        if y in summed:
            levels[y] = 1 + max(levels[x] for x in y.inputs)

    wanted: dict[tuple[int, Symbol], dict[Tensor, None]] = defaultdict(dict)  # each stage's results and sums

    def keep(x: Tensor) -> None:
        if x in local:
            wanted[levels[x], local[x]][x] = None

    for y in statements:
        if y in summed:
            wanted[levels[y] - 1, summed[y]][y] = None
        for k, x in enumerate(y.inputs):
            if y not in summed and not (y in local and _is_chunked(y, k)):
                keep(x)
    for y in program.outputs.values():
        keep(y)

    steps: list[tuple[float, Stage | Statement]] = []
    while wanted:  # from the last, as a stage adds to what the earlier ones must give
        level, rows = max(wanted)
        results = wanted.pop((level, rows))
        edges = isinstance(program.graph.sets.get(rows.name.partition(".")[0]), sets.Edges)
        narrow = _KEPT_ON_EDGES if edges else _KEPT_ON_ELEMENTS
        inside: set[Tensor] = set()
        whole: dict[Tensor, None] = {}
        chunked: dict[Tensor, None] = {}
        waiting = [x for y in results for x in (y.inputs if y in summed else [y])]
        while waiting:
            y = waiting.pop()
            if y in inside or y in chunked:
                continue
            is_kept = levels[y] < level and per_row(y.shape) <= narrow and not isinstance(y.op, _CHEAP)
            if y not in local or is_kept:
                keep(y)
                chunked[y] = None
                continue
            inside.add(y)
            for k, x in enumerate(y.inputs):
                if _is_chunked(y, k):
                    waiting.append(x)
                else:
                    whole[x] = None
        stage = Stage(
            rows,
            tuple(statement for y, statement in statements.items() if y in inside),
            tuple(whole),
            tuple(chunked),
            tuple(y for y in results if y not in summed),
            tuple(y for y in results if y in summed),
        )
        steps.append((level + 0.5, stage))
    steps += [
        (levels[y], statement) for y, statement in statements.items() if y not in local and y not in summed
    ]
    return [step for _, step in sorted(steps, key=lambda pair: pair[0])]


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
