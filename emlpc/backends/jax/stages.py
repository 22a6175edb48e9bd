"""A tensor program as JAX functions once more: one for each stage, which `chunks.py` runs in chunks."""

from collections import Counter
from collections.abc import Iterable, Sequence

from emlpc.backends.listing import (
    Dialect,
    Function,
    compared_with_maxima,
    define,
    is_given,
    literal,
    size_text,
)
from emlpc.ir import tensors as t
from emlpc.ir.program import Program, Statement
from emlpc.ir.sizes import Symbol, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.stages import Stage, stages


def staged_listing(program: Program, dialect: Dialect, constants: dict[t.Data, str]) -> str:
    """It ends with `_network_in_stages`, which is like a `Listing`'s `_network`, and with `_numbers(run)`.

    That counts the numbers which the program computes. Any new constant is added to `constants`.
    """
    steps, compared = stages(program), compared_with_maxima(program)
    # Every value between stages gets a name, so none counts as used only once.
    network = Function(program, dialect, constants, Counter(), compared)
    texts = []
    for step in steps:
        if isinstance(step, Statement):
            network.write([] if is_given(step.tensor) else [step], set())
            continue
        name = network.fresh("_stage")
        whole = [x for x in step.whole if x in network.names or isinstance(x.op, t.Argument)]
        texts.append(_stage(name, step, whole, Function(program, dialect, constants, Counter(), compared)))
        network.lines += _call(name, step, whole, network)
    outputs = ", ".join(f"{literal(name)}: {network.operand(y)}" for name, y in program.outputs.items())
    texts.append(
        define("_network_in_stages", ["w", "run", "inputs"], [*network.lines, f"return {{{outputs}}}"])
    )
    texts.append(define("_numbers", ["run"], [f"return {_count(program.statements, None)}"]))
    return "\n\n\n".join(texts)


def _stage(name: str, stage: Stage, whole: Sequence[Tensor], function: Function) -> str:
    given, chunks = ([function.bind(x, "t") for x in side] for side in (whole, stage.chunked))
    returned = [*stage.results, *(x for y in stage.sums for x in y.inputs)]
    function.uses.update([*returned, *(x for s in stage.statements for x in s.tensor.inputs)])
    function.write(stage.statements, set(returned))
    results = ", ".join(map(function.operand, stage.results))
    terms = ", ".join(f"({', '.join(map(function.operand, y.inputs))})" for y in stage.sums)
    return define(name, ["w", *given, "run", *chunks], [*function.lines, f"return [{results}], [{terms}]"])


def _call(name: str, stage: Stage, whole: Sequence[Tensor], network: Function) -> list[str]:
    def axis(y: Tensor) -> int:
        assert isinstance(y.op, t.Segment)
        return y.op.axis

    chunked = (f"({network.operand(x)}, {x.shape.index(stage.rows)})" for x in stage.chunked)
    sums = (f"([{', '.join(map(size_text, y.shape))}], {axis(y)})" for y in stage.sums)
    arguments = [
        f"lambda *chunks: {name}({', '.join(['w', *map(network.operand, whole)])}, *chunks)",
        "run",
        literal(stage.rows.name),
        f"width={_count(stage.statements, stage.rows)}",
        f"chunked=[{', '.join(chunked)}]",
        f"result_axes={[y.shape.index(stage.rows) for y in stage.results]}",
        f"sums=[{', '.join(sums)}]",
    ]
    targets = ", ".join(network.bind(y, "t") for y in (*stage.results, *stage.sums))
    return [f"[{targets}] = in_chunks(", *(f"    {argument}," for argument in arguments), ")"]


def _count(statements: Iterable[Statement], rows: Symbol | None) -> str:
    """An expression for the numbers that they compute, in all or for each of these rows."""
    counts: Counter[tuple[Symbol, ...]] = Counter()
    for y in (statement.tensor for statement in statements):
        if not isinstance(y.op, t.Reshape | t.Slice):
            counts[tuple(sorted(size for size in symbols(y.shape) if size != rows))] += per_row(y.shape)
    products = (" * ".join([str(count), *map(size_text, sizes)]) for sizes, count in counts.items())
    return " + ".join(products) or "0"
