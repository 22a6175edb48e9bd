"""examples/harmonics.emlp in e3nn, without the blocks that are always zero or never read."""

import torch
from e3nn import nn, o3

_SCALARS, _WIDE, _NARROW = 128, 32, 8


def _irreps(degrees: list[int], copies: int, scalars: int) -> o3.Irreps:
    """The group is SO(3), so every parity is even."""
    return o3.Irreps([(copies if degree else scalars, (degree, 1)) for degree in degrees])


class _Couple(torch.nn.Module):
    """With `fused`, the tensor product mixes its own copies; otherwise a linear layer follows it."""

    def __init__(self, given: list[int], made: list[int], fused: bool) -> None:
        super().__init__()
        gates = _WIDE * (len(made) - 1)
        hidden, narrow = _irreps(given, _WIDE, _SCALARS), _irreps(given, _NARROW, _NARROW)
        gated = _irreps(made, _WIDE, _SCALARS + gates)
        self.gate = nn.Gate(
            f"{_SCALARS}x0e", [torch.nn.functional.silu], f"{gates}x0e", [torch.sigmoid], gated[1:]
        )
        self.skip = o3.Linear(hidden, gated, biases=True)
        self.left, self.right = (o3.Linear(hidden, narrow, biases=True) for _ in range(2))
        paths = [
            (i, j, k)
            for k, c in enumerate(made)
            for i, a in enumerate(given)
            for j, b in enumerate(given)
            if abs(a - b) <= c <= a + b
        ]
        if fused:
            self.product = o3.TensorProduct(narrow, narrow, gated, [(*path, "uuw", True) for path in paths])
            self.mix = torch.nn.Identity()
        else:
            each = o3.Irreps([(_NARROW, (made[k], 1)) for _, _, k in paths])
            steps = [(i, j, n, "uuu", False) for n, (i, j, _) in enumerate(paths)]
            self.product = o3.TensorProduct(narrow, narrow, each, steps)
            self.mix = o3.Linear(each.simplify(), gated)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gate(self.skip(x) + self.mix(self.product(self.left(x), self.right(x))))


def harmonics(fused: bool) -> torch.nn.Module:
    """From 20 numbers to 6, which stay in irreducible coordinates."""
    degrees = [[0, 1], [0, 1, 2], [0, 1, 2], [0, 2]]
    return torch.nn.Sequential(
        o3.Linear("5x0e + 5x1e", _irreps(degrees[0], _WIDE, _SCALARS), biases=True),
        *(_Couple(degrees[k], degrees[k + 1], fused) for k in range(3)),
        o3.Linear(_irreps(degrees[-1], _WIDE, _SCALARS), "0e + 2e", biases=True),
    )
