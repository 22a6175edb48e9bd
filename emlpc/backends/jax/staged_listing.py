"""A tensor program as one JAX function for each stage of its plan, which `chunks.py` runs in chunks of rows.

In a message-passing layer, one stage gathers the sources' features, makes the messages and adds them to their
targets. Run a chunk of edges at a time, it never holds the messages of all edges.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from emlpc.backends.listing import Dialect, PythonFunction, define, is_given, literal, size_text
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import BATCH, Symbol, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.recompute import Plan, planned
from emlpc.loops.plan.shapes import picks_rows, read_in_step, rows_of
from emlpc.loops.plan.stages import Stage

# The most numbers on a row of a value that is stored for a later stage. Edges far outnumber their ends.
_WIDEST_ON_EDGES, _WIDEST_ON_ELEMENTS = 32, 1024


def staged_listing(program: Program, dialect: Dialect, constants: dict[t.Data, str]) -> str:
    """Source that ends with `_network_in_stages`, like a `Listing`'s `_network`, and `_numbers(run)`.

    Any new constant is added to `constants`.
    """

    def widest(rows: Symbol) -> int:
        on_edges = isinstance(program.graph.sets.get(rows.owner), Edges)
        return _WIDEST_ON_EDGES if on_edges else _WIDEST_ON_ELEMENTS

    plan = planned(program.outputs, {}, widest)
    # Every value between stages gets a name, so none counts as used only once.
    network = PythonFunction(program, dialect, constants, Counter())
    _write(network, (y for y in plan.placement.tensors if y.op.is_leaf and not is_given(y)))
    texts = []
    for stage, tensors in plan.stages.items():
        if stage.rows not in (None, BATCH):
            texts += _in_chunks(plan, stage, network)
            tensors = [y for y in tensors if y in plan.placement.scattered]
        _write(network, (y for y in tensors if y not in network.names and not is_given(y)))
    outputs = ", ".join(f"{literal(name)}: {network.operand(y)}" for name, y in program.outputs.items())
    lines = [*network.lines, f"return {{{outputs}}}"]
    texts.append(define("_network_in_stages", ["w", "run", "inputs"], lines))
    return "\n\n\n".join([*texts, counting_listing(plan.placement.tensors)])


def counting_listing(tensors: Sequence[Tensor]) -> str:
    """The source of `_numbers(run)`, which counts the numbers in these tensors."""
    return define("_numbers", ["run"], [f"return {_count(tensors, None)}"])


def _write(function: PythonFunction, tensors: Iterable[Tensor], returned: Iterable[Tensor] = ()) -> None:
    wanted = set(tensors)
    function.write([s for s in function.program.statements if s.tensor in wanted], set(returned))


def _in_chunks(plan: Plan, stage: Stage, network: PythonFunction) -> list[str]:
    """Add a stage's call to the network, and give its definition, unless it has nothing to do by chunks.

    Every chunk adds to the sums by index. Any other op that pools rows is left for the network, whole.
    """
    tensors, pooled = plan.stages[stage], plan.placement.scattered
    own = [y for y in tensors if y not in pooled]
    sums = {
        y: y.op.axis
        for y in tensors
        if y in pooled
        and isinstance(y.op, t.Segment)
        and y.op.how == "sum"
        and y.inputs[1].shape[0] == stage.rows
    }
    wanted = {x for y in tensors if y in pooled and y not in sums for x in y.inputs} | plan.stored
    results = [y for y in own if y in wanted and y not in network.names]
    if not (results or sums):
        return []
    inside = set(own)
    chunked = {x: None for y in (*own, *sums) for x in read_in_step(y) if x not in inside and rows_of(x)}
    read = (x for y in (*own, *sums) for x in y.inputs if x not in read_in_step(y) or not rows_of(x))
    whole = [x for x in dict.fromkeys(read) if x in network.names or isinstance(x.op, t.Argument)]

    name = network.fresh("_stage")
    function = PythonFunction(network.program, network.dialect, network.constants, Counter())
    given, chunks = ({x: function.bind(x, "t") for x in side} for side in (whole, chunked))
    returned = [*results, *(x for y in sums for x in y.inputs)]
    function.uses.update([*returned, *(x for y in own for x in y.inputs)])
    # `reverse` reads all of a value that the stage may also read, or compute again, by chunks. It goes first.
    both = {x: name for x, name in given.items() if x in chunks or x in inside}
    opposites = [y for y in own if picks_rows(y) and y.inputs[0] in both]
    function.names |= both
    _write(function, opposites, opposites)
    function.names = {x: name for x, name in function.names.items() if x not in both} | chunks
    _write(function, own, returned)
    terms = ", ".join(f"({', '.join(map(function.operand, y.inputs))})" for y in sums)
    lines = [*function.lines, f"return [{', '.join(map(function.operand, results))}], [{terms}]"]

    arguments = [
        f"lambda *chunks: {name}({', '.join(['w', *map(network.operand, whole)])}, *chunks)",
        "run",
        literal(str(stage.walked)),
        f"width={_count(own, stage.rows)}",
        f"chunked={_pairs((network.operand(x), x.shape.index(stage.walked)) for x in chunked)}",
        f"result_axes={[y.shape.index(stage.walked) for y in results]}",
        f"sums={_pairs((_listed(map(size_text, y.shape)), axis) for y, axis in sums.items())}",
    ]
    targets = _listed(network.bind(y, "t") for y in (*results, *sums))
    network.lines += [f"{targets} = in_chunks(", *(f"    {argument}," for argument in arguments), ")"]
    return [define(name, ["w", *given.values(), "run", *chunks.values()], lines)]


def _listed(texts: Iterable[str]) -> str:
    return f"[{', '.join(texts)}]"


def _pairs(pairs: Iterable[tuple[str, int]]) -> str:
    return _listed(f"({text}, {axis})" for text, axis in pairs)


def _count(tensors: Sequence[Tensor], rows: Symbol | None) -> str:
    """An expression for the numbers that the tensors hold, in all or for each of these rows."""
    counts: Counter[tuple[Symbol, ...]] = Counter()
    for y in tensors:
        if not isinstance(y.op, t.Reshape | t.Slice):
            counts[tuple(sorted(size for size in symbols(y.shape) if size != rows))] += per_row(y.shape)
    products = (" * ".join([str(count), *map(size_text, sizes)]) for sizes, count in counts.items())
    return " + ".join(products) or "0"
