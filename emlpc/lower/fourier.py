"""A convolution over a whole grid, by a fast Fourier transform that is made of matrix products.

Each axis is cut into short factors, 256 cells into 16 × 16, and each stage of Cooley and Tukey's transform
sums over one of them. Between stages a value is (..., frequencies so far, 2, cells to come and channels),
where the 2 holds real and imaginary parts. The input is real, so the first stage keeps half its frequencies.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from math import prod
from string import ascii_uppercase

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sizes import known, per_row
from emlpc.ir.tensors import Convolve, Tensor
from emlpc.lower.costs import Costs
from emlpc.lower.windows import with_margin, wrapped_around

_RADIX = 16  # the longest factor, unless a prime one is longer
_FEW = 8  # channels
_PRIME = 61  # an axis with a larger prime factor is put on a longer grid
_TIMES_CONJUGATE = [[[1, 0], [0, -1]], [[0, 1], [1, 0]]]  # by the parts of x̂, k̂ and ŷ


def without_spectra(program: Program, costs: Costs) -> Program:
    """The pass for a target that has no FFT of its own."""
    spectral = (s.tensor for s in program.statements if isinstance(s.tensor.op, Convolve))
    return rewritten(program, {y: convolved(*y.inputs) for y in spectral})


def convolved(x: Tensor, kernel: Tensor) -> Tensor:
    """Compute `Convolve` by transforms, or directly on a grid that is too small for them to pay."""
    *grid, ins, outs = map(known, kernel.shape)
    first = len(x.shape) - 1 - len(grid)
    sizes = [size if _is_smooth(size) else next(filter(_is_smooth, count(2 * size - 1))) for size in grid]
    work = sum(2 * radix for size in sizes for radix in _factors(size)) * (ins + outs) + 2 * ins * outs
    if prod(grid) ** 2 * ins * outs <= prod(sizes) * work:
        return wrapped_around(x, kernel)

    for axis, (old, new) in enumerate(zip(grid, sizes, strict=True)):
        if new == old:  # the kernel's centre goes to cell 0
            kernel = build.gather(kernel, axis, (np.arange(old) + old // 2) % old)
            continue
        x = build.part(with_margin(x, first + axis, old // 2, periodic=True), first + axis, 0, 2 * old - 1)
        x, kernel = build.pad(x, first + axis, 0, new - 2 * old + 1), build.pad(kernel, axis, 0, new - old)
    y = build.reshape(_by_transforms(x, kernel, sizes), (*x.shape[:-1], outs))
    for axis, size in enumerate(grid, first):
        y = build.part(y, axis, 0, size)
    return y


def _by_transforms(x: Tensor, kernel: Tensor, grid: Sequence[int]) -> Tensor:
    """Compute ŷ = x̂ · conj(k̂). The inverse is the transposed transform, of weighted frequencies."""
    stages, rows, cells = list(_stages(grid)), x.shape[: -1 - len(grid)], prod(grid)
    lead, (ins, outs) = ascii_uppercase[: len(rows)], map(known, kernel.shape[-2:])
    (_, _, radix, kept, _), total = stages[0].shape, prod(matrix.shape[3] for matrix in stages)
    own = np.where(2 * np.arange(kept) % radix, 2, 1)  # a frequency counts for its negative
    weights, table = own.repeat(total // kept) / cells, build.constant(_TIMES_CONJUGATE)
    x, kernel = build.reshape(x, (*rows, cells, ins)), build.reshape(kernel, (cells, ins * outs))
    if max(ins, outs) >= _FEW:
        kernel = build.multiply(_spectrum(kernel, 0, stages), build.constant(weights[:, None, None]))
        kernel = build.transpose(build.reshape(kernel, (total, 2, ins, outs)), [0, 2, 1, 3])
        y = build.einsum(f"{lead}fxi,fiko->{lead}fxko", _spectrum(x, len(rows), stages), kernel)
        return _transposed_spectrum(build.einsum(f"xky,{lead}fxko->{lead}fyo", table, y), stages)

    # A few channels would leave vectors empty. So they come first, and the last stage's frequencies last.
    last = stages[-1].shape[3]
    stages[-1] = stages[-1].swapaxes(3, 4).reshape(stages[-1].shape)
    x = build.reshape(_spectrum(_swapped(x), len(rows) + 1, stages), (*rows, ins, total // last, 2, last))
    kernel = build.reshape(_spectrum(_swapped(kernel), 1, stages), (ins, outs, total // last, 2, last))
    kernel = build.multiply(kernel, build.constant(weights.reshape(1, 1, -1, 1, last)))
    y = build.einsum(f"{lead}ifxl,ixofyl->{lead}ofyl", x, build.einsum("xky,iofkl->ixofyl", table, kernel))
    y = _transposed_spectrum(build.reshape(y, (*rows, outs, total, 2, 1)), stages)
    return _swapped(build.reshape(y, (*rows, outs, cells)))


def _swapped(x: Tensor) -> Tensor:
    *others, second, last = range(len(x.shape))
    return build.transpose(x, [*others, last, second])


def _spectrum(x: Tensor, rows: int, stages: Sequence[Array]) -> Tensor:
    """Transform the cells, which follow so many other axes."""
    x = build.reshape(x, (*x.shape[:rows], 1, 1, per_row(x.shape[rows:])))
    for matrix in stages:
        own, parts, radix, kept, _ = matrix.shape
        y = _stage(x, known(x.shape[rows]) // own, matrix.reshape(own, parts * radix, kept * 2))
        x = build.reshape(y, (*x.shape[:rows], known(x.shape[rows]) * kept, 2, y.shape[-1]))
    return x


def _transposed_spectrum(y: Tensor, stages: Sequence[Array]) -> Tensor:
    for matrix in reversed(stages):
        (*rows, done, _, rest), (own, parts, radix, kept, _) = y.shape, matrix.shape
        x = _stage(y, known(done) // kept // own, matrix.reshape(own, parts * radix, kept * 2).swapaxes(1, 2))
        y = build.reshape(x, (*rows, known(done) // kept, parts, radix * known(rest)))
    return y


def _stage(x: Tensor, others: int, matrices: Array) -> Tensor:
    """Multiply by a matrix for each frequency of this axis, after so many frequencies of the other axes."""
    rows, (own, size, _) = x.shape[:-3], matrices.shape
    x = build.reshape(x, (*rows, others, own, size, per_row(x.shape[-3:]) // (others * own * size)))
    lead = ascii_uppercase[: len(rows)]
    return build.einsum(f"fpk,{lead}ofpc->{lead}ofkc", build.constant(matrices), x)


def _stages(grid: Sequence[int]) -> Iterator[Array]:
    """Each stage's matrices: (this axis's frequencies so far, part in, cells, new frequencies, part out)."""
    is_first = True
    for size in grid:
        frequencies, done = np.zeros(1, int), 1
        for radix in _factors(size):
            new = frequencies[:, None] + done * np.arange(radix // 2 + 1 if is_first else radix)
            done *= radix
            waves = np.exp(-2j * np.pi / done * (np.arange(radix)[:, None] * new[:, None] % done))
            parts = np.stack([waves] if is_first else [waves, 1j * waves], 1)
            yield np.stack([parts.real, parts.imag], -1)
            frequencies, is_first = new.ravel(), False


def _factors(size: int) -> list[int]:
    """Short factors of a size, as near to each other as its divisors allow."""
    if size <= _RADIX:
        return [size] * (size > 1)
    even = size ** (1 / np.ceil(np.log(size) / np.log(_RADIX) - 1e-9))
    divisors = (k for k in range(2, _PRIME + 1) if size % k == 0)
    factor = min(divisors, key=lambda k: abs(np.log(k / even)), default=size)
    return [factor, *_factors(size // factor)]


def _is_smooth(size: int) -> bool:
    return max(_factors(size), default=1) <= _PRIME
