"""Where the windows of a convolution lie along one axis of a lattice: always symmetrically about its centre.

With 8 cells, a support of 4 and a stride of 2, there are 4 windows, and a margin of 1 at each end:

    cells       . 0 1 2 3 4 5 6 7 .
    windows     └─────┘ └─────┘
                    └─────┘ └─────┘

With a support of 3, one end would need a margin and the other none, so a mirror would change the result.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Window:
    """A window that reads `support` cells, `dilation` apart.

    Each window lies `stride` cells past the last. Past an end of the axis it reads zeros, or if `periodic`
    the cells at the other end.
    """

    support: int
    stride: int = 1
    dilation: int = 1
    periodic: bool = False

    @property
    def extent(self) -> int:
        return self.dilation * (self.support - 1) + 1

    def count(self, size: int, padded: bool) -> int:
        """The number of windows on `size` cells. Without padding, it is 0 or less if none fits."""
        return -(-size // self.stride) if padded else (size - self.extent) // self.stride + 1

    def span(self, count: int) -> int:
        """The cells from the start of the first of `count` windows to the end of the last."""
        return (count - 1) * self.stride + self.extent

    def places(self, offsets: np.ndarray) -> np.ndarray:
        """The place that reads the cell at each offset from the window's start, or `support` if none does."""
        is_read = (offsets >= 0) & (offsets < self.extent) & (offsets % self.dilation == 0)
        return np.where(is_read, offsets // self.dilation, self.support)

    def is_centred(self, size: int, count: int) -> bool:
        return count > 0 and (self.span(count) - size) % 2 == 0

    def margin(self, size: int, count: int) -> int:
        """How far centred windows reach past each end. If it is negative, they leave that many cells out."""
        return (self.span(count) - size) // 2
