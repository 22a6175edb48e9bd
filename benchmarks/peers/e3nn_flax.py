"""examples/harmonics.emlp in e3nn-jax, without the blocks that are always zero or never read."""

from itertools import pairwise

import e3nn_jax as e3nn
import flax.linen as nn
import jax

from benchmarks.steps import Network, normal

_SCALARS, _WIDE, _NARROW = 128, 32, 8
_DEGREES = [0, 1], [0, 1, 2], [0, 1, 2], [0, 2]


def _irreps(degrees: list[int], copies: int, scalars: int) -> e3nn.Irreps:
    """The group is SO(3), so every parity is even."""
    return e3nn.Irreps([(copies if degree else scalars, (degree, 1)) for degree in degrees])


class _Harmonics(nn.Module):
    """From 20 numbers to 6, which stay in irreducible coordinates."""

    elementwise: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def linear(x: e3nn.IrrepsArray, irreps: e3nn.Irreps, biases: bool = True) -> e3nn.IrrepsArray:
            return e3nn.flax.Linear(irreps, biases=biases, force_irreps_out=True)(x)

        h = linear(e3nn.IrrepsArray("5x0e + 5x1e", x), _irreps(_DEGREES[0], _WIDE, _SCALARS))
        for given, made in pairwise(_DEGREES):
            gated = _irreps(made, _WIDE, _SCALARS + _WIDE * (len(made) - 1))
            left, right = (linear(h, _irreps(given, _NARROW, _NARROW)) for _ in range(2))
            h = linear(h, gated) + linear(self._product(left, right, gated), gated, biases=False)
            h = e3nn.gate(h, even_act=jax.nn.silu, even_gate_act=jax.nn.sigmoid, normalize_act=False)
        return linear(h, e3nn.Irreps("0e + 2e")).array

    def _product(self, x: e3nn.IrrepsArray, y: e3nn.IrrepsArray, wanted: e3nn.Irreps) -> e3nn.IrrepsArray:
        """Channel by channel, in either of the library's two ways."""
        kept = [ir for _, ir in wanted]
        if not self.elementwise:
            return e3nn.tensor_product(x.mul_to_axis(), y.mul_to_axis(), filter_ir_out=kept).axis_to_mul()
        pairs = ((x.filter(keep=a.ir), y.filter(keep=b.ir)) for a in x.irreps for b in y.irreps)
        parts = [e3nn.elementwise_tensor_product(a, b, filter_ir_out=kept) for a, b in pairs]
        return e3nn.concatenate([part for part in parts if part.irreps.dim]).regroup()


def harmonics() -> dict[str, Network]:
    networks = {}
    for name, module in ("channels on an axis", _Harmonics(False)), ("elementwise", _Harmonics(True)):
        params = jax.jit(module.init)(jax.random.key(0), normal(1, 20))
        networks[f"e3nn, {name}"] = Network(params, module.apply, 20, 6)
    return networks
