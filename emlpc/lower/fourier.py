"""A convolution over a whole grid, by a fast Fourier transform that is made of matrix products.

Each axis is cut into short factors, 256 cells into 16 × 16, and each stage of Cooley and Tukey's transform
sums over one of them. Between stages a value is (..., frequencies so far, 2, cells to come and channels),
where the 2 holds real and imaginary parts. The input is real, so the first stage keeps half its frequencies.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from math import prod
from string import ascii_uppercase
from typing import NamedTuple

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
_MOST_FOLDED = 2**16  # numbers in one stage's matrices
_FEW = 8  # channels
_PRIME = 61  # an axis with a larger prime factor is put on a longer grid
_TIMES_CONJUGATE = [[[1, 0], [0, -1]], [[0, 1], [1, 0]]]  # by the parts of x̂, k̂ and ŷ


class _Stage(NamedTuple):
    """The transform of one factor of an axis.

    `twiddles` turn the phases first: (this axis's frequencies so far, part in, part out, cells).
    `matrix` is (parts × cells, new frequencies × parts).
    """

    twiddles: Array
    matrix: Array

    @property
    def radix(self) -> int:
        return self.twiddles.shape[-1]

    @property
    def kept(self) -> int:
        return self.matrix.shape[1] // 2

    def applied(self, x: Tensor, transposed: bool = False) -> Tensor:
        """x is (..., this axis's frequencies so far, the matrix's axis, cells to come and channels)."""
        lead, own = ascii_uppercase[: len(x.shape) - 3], len(self.twiddles)
        if own * self.matrix.size <= _MOST_FOLDED:  # then each frequency has a matrix, with its twiddles
            parts = len(self.matrix) // self.radix
            matrix = self.matrix.reshape(parts, self.radix, -1)
            folded = np.einsum("fxyp,ypk->fxpk", self.twiddles[:, :parts, :parts], matrix)
            folded = folded.reshape(own, *self.matrix.shape).swapaxes(1, 1 + transposed)
            return build.einsum(f"fpk,{lead}fpc->{lead}fkc", build.constant(folded), x)

        def turned(x: Tensor) -> Tensor:
            twiddles = build.constant(self.twiddles.swapaxes(1, 1 + transposed))
            parts = build.reshape(x, (*x.shape[:-2], 2, self.radix, x.shape[-1]))
            return build.reshape(build.einsum(f"fxyp,{lead}fxpc->{lead}fypc", twiddles, parts), x.shape)

        shared = build.constant(self.matrix.swapaxes(0, transposed))
        y = build.einsum(f"pk,{lead}fpc->{lead}fkc", shared, x if transposed else turned(x))
        return turned(y) if transposed else y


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
    radix, kept, total = stages[0].radix, stages[0].kept, prod(stage.kept for stage in stages)
    own = np.where(2 * np.arange(kept) % radix, 2, 1)  # a frequency counts for its negative
    weights, table = own.repeat(total // kept) / cells, build.constant(_TIMES_CONJUGATE)
    x, kernel = build.reshape(x, (*rows, cells, ins)), build.reshape(kernel, (cells, ins * outs))
    if max(ins, outs) >= _FEW:
        kernel = build.multiply(_spectrum(kernel, 0, stages), build.constant(weights[:, None, None]))
        kernel = build.transpose(build.reshape(kernel, (total, 2, ins, outs)), [0, 2, 1, 3])
        y = build.einsum(f"{lead}fxi,fiko->{lead}fxko", _spectrum(x, len(rows), stages), kernel)
        return _transposed_spectrum(build.einsum(f"xky,{lead}fxko->{lead}fyo", table, y), stages)

    # A few channels would leave vectors empty. So they come first, and the last stage's frequencies last.
    last, matrix = stages[-1].kept, stages[-1].matrix
    stages[-1] = stages[-1]._replace(matrix=np.hstack([matrix[:, ::2], matrix[:, 1::2]]))
    x = build.reshape(_spectrum(_swapped(x), len(rows) + 1, stages), (*rows, ins, total // last, 2, last))
    kernel = build.reshape(_spectrum(_swapped(kernel), 1, stages), (ins, outs, total // last, 2, last))
    kernel = build.multiply(kernel, build.constant(weights.reshape(1, 1, -1, 1, last)))
    y = build.einsum(f"{lead}ifxl,ixofyl->{lead}ofyl", x, build.einsum("xky,iofkl->ixofyl", table, kernel))
    y = _transposed_spectrum(build.reshape(y, (*rows, outs, total, 2, 1)), stages)
    return _swapped(build.reshape(y, (*rows, outs, cells)))


def _swapped(x: Tensor) -> Tensor:
    *others, second, last = range(len(x.shape))
    return build.transpose(x, [*others, last, second])


def _spectrum(x: Tensor, rows: int, stages: Sequence[_Stage]) -> Tensor:
    """Transform the cells, which follow so many other axes."""
    lead, done, rest = x.shape[:rows], 1, per_row(x.shape[rows:])
    for stage in stages:
        own, rest = len(stage.twiddles), rest // stage.radix
        x = stage.applied(build.reshape(x, (*lead, done // own, own, len(stage.matrix), rest)))
        done *= stage.kept
    return build.reshape(x, (*lead, done, 2, rest))


def _transposed_spectrum(y: Tensor, stages: Sequence[_Stage]) -> Tensor:
    lead, (done, _, rest) = y.shape[:-3], map(known, y.shape[-3:])
    for stage in reversed(stages):
        own, done = len(stage.twiddles), done // stage.kept
        y = stage.applied(build.reshape(y, (*lead, done // own, own, 2 * stage.kept, rest)), transposed=True)
        rest *= stage.radix
    return y


def _stages(grid: Sequence[int]) -> Iterator[_Stage]:
    is_first = True
    for size in grid:
        frequencies, done = np.zeros(1, int), 1
        for radix in _factors(size):
            cells = np.arange(radix)
            new = cells[: radix // 2 + 1] if is_first else cells
            twiddles = _as_real(np.outer(frequencies, cells), done * radix).transpose(1, 0, 3, 2)
            matrix = _as_real(np.outer(cells, new), radix)[: 1 if is_first else 2]
            yield _Stage(twiddles, matrix.reshape(-1, 2 * len(new)))
            frequencies, done, is_first = np.add.outer(frequencies, done * new).ravel(), done * radix, False


def _as_real(turns: Array, period: int) -> Array:
    """The products with exp(−2πi · turns / period), as (part in, *turns' shape, part out)."""
    waves = np.multiply.outer([1, 1j], np.exp(-2j * np.pi / period * (turns % period)))
    return np.stack([waves.real, waves.imag], -1)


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
