"""Named arrays that lie end to end in one vector, as NumPy arrays and as tensors."""

from collections.abc import Mapping
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir.tensors import Tensor


class VectorLayout:
    """Each array starts at a multiple of `align`, and zeros fill the gaps."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], align: int) -> None:
        self.shapes, self._align, self.size = shapes, align, 0
        self._spans = {}
        for name, shape in shapes.items():
            self._spans[name] = self.size, self.size + prod(shape)
            self.size += prod(shape) + -prod(shape) % align

    def views(self, vector: Array) -> dict[str, Array]:
        return {name: vector[slice(*self._spans[name])].reshape(shape) for name, shape in self.shapes.items()}

    def packed(self, arrays: Mapping[str, Array], dtype: str) -> Array:
        vector = np.zeros(self.size, dtype)
        with np.errstate(over="ignore"):
            for name, view in self.views(vector).items():
                view[...] = arrays[name]
        return vector

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        parts = {name: build.part(vector, 0, *span) for name, span in self._spans.items()}
        return {name: build.reshape(parts[name], shape) for name, shape in self.shapes.items()}

    def joined(self, tensors: Mapping[str, Tensor]) -> Tensor:
        parts = []
        for name, shape in self.shapes.items():
            parts.append(build.reshape(build.broadcast(tensors[name], shape), [prod(shape)]))
            if gap := -prod(shape) % self._align:
                parts.append(build.constant(np.zeros(gap)))
        return build.concat(parts, 0)
