"""How to compute a contraction: the product of two arrays, summed over some of their axes.

Every target plans here, and differs only in its `Machine`. `plan_coupling` reduces a Clebsch–Gordan product
to contractions for XLA, and `plan` arranges one. The file imports nothing but the standard library,
because a JAX package carries a copy: the products in its derivatives are planned when JAX lowers them.
Axes are letters, as in `einsum`, and a string of letters is those axes merged into one.

For example, mixing 32 copies of a vector into 16 is `io,bfi->bfo`, with the batch b and the components f.

    contraction = Contraction.of("io,bfi->bfo", {"i": 32, "o": 16, "f": 3, "b": 256}, run_time="b")
    plan(contraction, ONNX_RUNTIME)

The plan swaps the operands and reads them as the matrices ("bf", "i") and ("i", "o"). Their product has the
axes ("bf", "o"), which is the result's own order: one matrix product, and nothing is transposed.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod
from typing import Literal

NOMINAL_SIZE = 256  # what to assume of an axis whose size is known only at run time
_THIN, _SMALL = 7, 35  # on a GPU: the longest that a fused product's shortest side may be, and the next


@dataclass(frozen=True)
class Contraction:
    """`left,right->result`. Every letter is in at least two of the three places, and once in each.

    `sizes` has a number for every letter. For those in `run_time` it is a guess, which may steer the choice
    of a plan, but the plan holds at any size.
    """

    left: str
    right: str
    result: str
    sizes: Mapping[str, int]
    run_time: frozenset[str]

    @staticmethod
    def of(spec: str, sizes: Mapping[str, int], run_time: Collection[str] = ()) -> "Contraction":
        left, right, result = sides(spec)
        return Contraction(left, right, result, sizes, frozenset(run_time))

    def swapped(self) -> "Contraction":
        return replace(self, left=self.right, right=self.left)

    def entries(self, axes: Collection[str]) -> int:
        return prod(self.sizes[k] for k in axes)

    def is_fixed(self, axes: str) -> bool:
        """Whether their sizes are known now, as those of weights and constants are."""
        return self.run_time.isdisjoint(axes)

    @property
    def stack(self) -> str:
        """The axes in all three places. Each of their entries has a matrix product of its own."""
        return _among(_among(self.result, self.left), self.right)

    @property
    def per_sample(self) -> bool:
        """Whether it multiplies data by data, in many products, each too small for a matrix kernel."""
        return not self.is_fixed(self.stack)


@dataclass(frozen=True)
class Plan:
    """The operands are exchanged if `swapped`. Each is then transposed and reshaped to its `operands` axes,
    where "" is an axis of size 1. The method sums over `summed`, and gives an array with the axes `made`,
    which is reshaped and transposed to the result.

    matmul        Stacks of matrices, as by NumPy's `matmul`. Only a compiler is given a transposed matrix.
    broadcast     A product entry by entry, and then a sum.
    written out   a[0] * b[0] + a[1] * b[1] + ..., along the first axis.
    einsum        The operands stay as they are, and the compiler arranges them.
    """

    method: Literal["matmul", "broadcast", "written out", "einsum"]
    swapped: bool
    operands: tuple[tuple[str, ...], tuple[str, ...]]
    summed: str
    made: tuple[str, ...]
    own_kernel: bool = False  # a compiler must fuse nothing into it or out of it


@dataclass(frozen=True)
class EagerMachine:
    """A runtime that does one op at a time. Its costs are in units of one number that is copied."""

    start: float  # of any op
    matrix: float = 400  # starting one product of a stack
    multiply_add: float = 0.08  # inside a matrix product
    small_product: int = 0  # one of fewer multiply-adds than this is a plain loop, with no matrix kernel
    plain_multiply_add: float = 5  # in such a loop
    read: float = 0.25  # one number of an operand, by a matrix kernel
    column: float = 0  # one number of a right operand that is a single column
    loop: float = 32  # starting the innermost loop of a broadcast
    reduction: float = 48  # starting a sum, for each entry of the axes outside it
    strided_copy: float = 4  # one number of a transpose that moves the last axis
    transpose: float = 0  # starting one, beyond `start`
    folds_weights: bool = False  # work on the weights alone is done once, on loading, and so is free

    def moving(self, run: int) -> float:
        """The cost of each number of a transpose that keeps runs of this length together."""
        return min(1 + self.loop / run, self.strided_copy)


@dataclass(frozen=True)
class FusingMachine:
    """A compiler that fuses loops. A short sum that is written out becomes one loop, with no transposes.

    Its costs are in units of one multiply-add inside a large matrix product.
    """

    element: float = 20  # writing one number and reading it back
    product: float = 10  # a multiply-add between two values of one sample
    kernel: float = 1e6  # starting one
    sparse_terms: int = 0  # the most non-zeros of a coupling to write out
    sparse_rows: int = 4  # and the fewest copies and sites for which that pays
    largest_table: int = 0  # of non-zeros, for a kernel that gathers by it
    short_sum: int = 40  # the most terms for which that beats a matrix kernel
    long_sum: int = 128  # the same, where a stack of matrix products would have to move the last axis
    # Leading axes are a stack for the matrix kernel if each product's sides, shortest first, reach these.
    kernel_sides: tuple[tuple[int, int], ...] = (8, 16), (1, 48)


Machine = EagerMachine | FusingMachine

PYTORCH = EagerMachine(start=15_000, small_product=400, strided_copy=10, transpose=60_000)
ONNX_RUNTIME = EagerMachine(start=4000, column=6, reduction=250, folds_weights=True)
XLA_CPU = FusingMachine(sparse_terms=64)
XLA_GPU = FusingMachine(element=30, kernel=4.5e7, largest_table=4096)


def plan(contraction: Contraction, machine: Machine) -> Plan:
    if isinstance(machine, FusingMachine):
        return _for_compiler(contraction, machine)
    _, cheapest = min(priced_plans(contraction, machine), key=lambda priced: priced[0])
    return cheapest


def plan_coupling(
    c: Contraction,
    coefficients: str,
    nonzeros: int,
    is_identity: tuple[bool, bool],
    machine: FusingMachine,
    terms: int | None = None,
    table: int | None = None,
) -> Literal["written out", "batched", "left first", "right first", "factored"]:
    """Plan z[o] = Σ C[o, i, j] · x[i] · y[j], where C has the axes `coefficients`, any number to an index.

    `c` has the axes of x, y and z. Either each non-zero of C is written out as a multiplication, or one
    operand first goes through C, as a constant matrix, and is then contracted with the other.
    `is_identity` says for x and for y whether that matrix is a multiple of the identity, and so is free.
    A large, sparse C may instead be factored into a sum of `terms` products, as `factors.py` explains.
    Or one kernel gathers both operands by a padded table of C's non-zeros, which has `table` places.

    A cross product for each of 16 copies, `oij,cib,cjb->cob`, has 6 non-zeros: XLA writes them out.
    For one copy, it makes x into (o, j, b) by a matrix product, and contracts that with y along j.
    """
    i, j, o = (_among(axes, coefficients) for axes in (c.left, c.right, c.result))
    others = set(_without(c.left, i))
    one_to_one = others == set(_without(c.right, j)) and others <= set(c.result)
    rows = prod(c.sizes[k] for k in others - c.run_time)
    vectors = min(c.entries(i), c.entries(j)) > 1
    if one_to_one and vectors and nonzeros <= machine.sparse_terms and rows >= machine.sparse_rows:
        return "written out"
    if one_to_one and vectors and table and table <= machine.largest_table:
        return "batched"

    def cost(first: str, summed: str, free: bool) -> float:
        made = c.entries(first) * c.entries(coefficients) / c.entries(summed) ** 2
        through_coefficients = 0 if free else made * (c.entries(summed) + machine.element)
        multiplied = set(c.left + c.right + o) - set(summed)
        return through_coefficients + machine.product * c.entries(multiplied)

    left_first, right_first = cost(c.left, i, is_identity[0]), cost(c.right, j, is_identity[1])
    if one_to_one and terms:
        per_term = c.entries(i) + c.entries(j) + c.entries(o) + 3 * machine.element + machine.product
        two_more_kernels = 2 * machine.kernel
        if c.entries(others) * terms * per_term + two_more_kernels < min(left_first, right_first):
            return "factored"
    return "left first" if left_first <= right_first else "right first"


def sides(spec: str) -> list[str]:
    """Return the axes of the left operand, of the right one and of the result."""
    return spec.replace("->", ",").split(",")


# An interpreter pays for every copy, so the plans are listed and priced.


def priced_plans(c: Contraction, machine: EagerMachine) -> Iterator[tuple[float, Plan]]:
    """Yield each plan that is worth a look, after its cost. Of equally cheap ones, the first is taken."""
    for swapped, turned in (False, c), (True, c.swapped()):
        rows = _without(c.result, turned.right)
        columns = _without(c.result, turned.left)
        # Or only the result's last axes make up the matrices: more products, but no transpose after them.
        last_columns = _suffix(c.result, columns)
        last_rows = _suffix(c.result.removesuffix(last_columns), rows)
        for axes in turned.left, turned.right:
            summed = _without(axes, c.result)
            yield _priced_matmul(turned, machine, swapped, rows, summed, columns)
            yield _priced_matmul(turned, machine, swapped, last_rows, summed, last_columns)
            # Or only the right operand's, and then it needs no transpose.
            yield _priced_matmul(turned, machine, swapped, rows, summed, _suffix(turned.right, columns))
    if c.per_sample:
        for axes, others in (c.left, c.right), (c.right, c.left):
            yield _priced_broadcast(c, machine, _without(axes, c.result) + c.result)
            yield _priced_broadcast(c, machine, _without(others, axes) + axes)


def _priced_matmul(
    c: Contraction, machine: EagerMachine, swapped: bool, rows: str, summed: str, columns: str
) -> tuple[float, Plan]:
    """Price (*stack, rows, summed) @ (*stack, summed, columns). The stack is the rest of the result."""
    stack = _without(c.result, rows + columns)
    each = c.entries(rows + summed + columns)
    is_small = stack and each < machine.small_product
    cost = c.entries(stack) * (
        machine.plain_multiply_add * each if is_small else machine.matrix + machine.multiply_add * each
    )
    if c.entries(columns) == 1:
        cost += machine.column * c.entries(stack + summed)
    cost += c.entries(c.result) + _transposing(c, machine, c.result, stack + rows + columns)
    if not c.is_fixed(c.right):
        cost += 1  # a tie goes to weights on the right, where runtimes pack them
    operands = []
    for axes, first, second in (c.left, rows, summed), (c.right, summed, columns):
        own = _among(stack, axes)
        leading = _aligned(axes, stack) if own else ()
        operands.append((*leading, first, second))
        cost += machine.read * c.entries(stack + first + second)
        if axes != own + second + first:  # a matrix kernel reads either way round
            cost += _transposing(c, machine, axes, own + first + second)
    return cost, Plan("matmul", swapped, (operands[0], operands[1]), summed, (*stack, rows, columns))


def _priced_broadcast(c: Contraction, machine: EagerMachine, order: str) -> tuple[float, Plan]:
    """The cost and plan of a broadcast. Both operands are aligned to `order`, which holds every axis."""
    kept = _among(order, c.result)
    summed = _without(order, c.result)
    # The innermost loop runs along the last axes that are in the same operands as the very last one.
    last = order[-1]
    alike = [k for k in order if (k in c.left, k in c.right) == (last in c.left, last in c.right)]
    loop_length = c.entries(_suffix(order, alike))
    cost = c.entries(order) * (1 + machine.loop / loop_length) + _transposing(c, machine, c.result, kept)
    cost += sum(_transposing(c, machine, axes, _among(order, axes)) for axes in (c.left, c.right))
    if summed:
        cost += c.entries(order) + machine.reduction * c.entries(order[: order.index(summed[0])])
    operands = _aligned(c.left, order), _aligned(c.right, order)
    return cost, Plan("broadcast", False, operands, summed, tuple(kept))


def _transposing(c: Contraction, machine: EagerMachine, axes: str, wanted: str) -> float:
    if axes == wanted or (machine.folds_weights and c.is_fixed(axes)):
        return 0
    kept = takewhile(lambda pair: pair[0] == pair[1], zip(axes[::-1], wanted[::-1], strict=True))
    return c.entries(axes) * machine.moving(c.entries([k for k, _ in kept]))


# A compiler fuses most copies away. What counts is the length of the sum, and that last axes stay last.


def _for_compiler(c: Contraction, machine: FusingMachine) -> Plan:
    swapped = bool(c.result) and c.result[-1] not in c.right  # the result's last axis goes on the right
    if swapped:
        c = c.swapped()
    longer = max(c.right, c.left, key=len)
    summed = _without(longer, c.result)
    left, right = _aligned(c.left, c.result), _aligned(c.right, c.result)
    if not summed:
        return Plan("broadcast", swapped, (left, right), "", tuple(c.result))

    rows, columns = _among(c.left, c.result), _among(c.right, c.result)
    in_order = c.result == rows + columns  # one matrix product gives the result, with no transpose
    moves_last_axis = c.stack and c.right[-1] in c.result
    most_terms = machine.long_sum if moves_last_axis else machine.short_sum
    is_short = c.is_fixed(summed) and 0 < c.entries(summed) <= most_terms
    if is_short and not in_order and not _is_stack_of_large_matrices(c, summed, machine):
        # Left to itself, XLA would fuse the sum into every loop that reads it, and compute it many times.
        operands = (summed, *left), (summed, *right)
        return Plan("written out", swapped, operands, summed, tuple(c.result), own_kernel=True)
    if c.stack:
        operands = tuple(c.left), tuple(c.right)
        return Plan("einsum", swapped, operands, summed, tuple(c.result), own_kernel=True)

    def matrix(axes: str, kept: str) -> tuple[str, str]:
        return (summed, kept) if axes[-1] in kept else (kept, summed)

    plain = in_order and max(len(c.left), len(c.right), len(c.result)) <= 2
    matrices = matrix(c.left, rows), matrix(c.right, columns)
    return Plan("matmul", swapped, matrices, summed, (rows, columns), own_kernel=not plain)


def fused_order(c: Contraction) -> str | None:
    """Order all the axes for a GPU's loop that does the product. None leaves it to a matrix kernel.

    A loop serves a stack of thin matrices, and one matrix that is small.
    """
    summed = _without(c.left, c.result)
    rows, columns = _without(c.result, c.right), _without(c.result, c.left)
    shortest, middle, _ = sorted(map(c.entries, (rows, summed, columns)))
    if shortest > _THIN or (not c.stack and middle > _SMALL):
        return None
    order = ""
    for axes in sorted(
        (c.left, c.right, c.result), key=c.entries, reverse=True
    ):  # the largest keeps its order
        for place, k in enumerate(axes):
            if k not in order:
                after = order.index(axes[place - 1]) + 1 if place else 0
                order = order[:after] + k + order[after:]
    return order


def _is_stack_of_large_matrices(c: Contraction, summed: str, machine: FusingMachine) -> bool:
    """Whether it is like attention, where each sample and head has products such as 128×16 by 16×128."""
    if not c.stack or not all(axes.startswith(c.stack) for axes in (c.left, c.right, c.result)):
        return False
    rows, columns = _without(c.result, c.right), _without(c.result, c.left)
    shortest, middle, _ = sorted(map(c.entries, (rows, summed, columns)))
    return any(shortest >= first and middle >= second for first, second in machine.kernel_sides)


def _among(axes: str, others: Collection[str]) -> str:
    return "".join(k for k in axes if k in others)


def _without(axes: str, others: Collection[str]) -> str:
    return "".join(k for k in axes if k not in others)


def _suffix(axes: str, allowed: Collection[str]) -> str:
    """Return the longest ending of `axes` that has only allowed letters."""
    return "".join(takewhile(allowed.__contains__, reversed(axes)))[::-1]


def _aligned(axes: str, order: str) -> tuple[str, ...]:
    """Return `order`, with an axis of size 1 for each letter that `axes` lacks."""
    return tuple(k if k in axes else "" for k in order)
