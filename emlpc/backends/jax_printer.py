"""The JAX target: a package that imports only jax and numpy."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from emlpc.algebra.matrices import Array
from emlpc.backends.listing import listing
from emlpc.backends.package import python_package, resource
from emlpc.ir import tensors as t
from emlpc.ir.functions import NORM_FLOOR
from emlpc.ir.tensors import Tensor
from emlpc.lower.costs import Costs
from emlpc.lower.program import Program

COSTS = Costs()

_IN_NN = ("silu", "relu", "elu", "gelu", "sigmoid", "softplus")

_TRAINED = '''

def trained(dtype=jnp.float32):
    """The weights of the checkpoint from which this package was built."""
    arrays = rt.load("weights.npz")
    return {name: jnp.asarray(arrays[str(k)], rt.checked(dtype)) for k, name in enumerate(WEIGHTS)}
'''


def emit(program: Program, trained: Mapping[str, Array] | None = None) -> dict[str, bytes]:
    """The package's files."""
    code, ending = listing(program, _Jax()), "" if trained is None else _TRAINED
    files = python_package("jax", program.graph, code, trained, trained=ending)
    return files | {"_products.py": resource("jax_products.py").encode()}


class _Jax:
    def split(self, x: str, sizes: Sequence[int], axis: int) -> str:
        return f"jnp.split({x}, {list(accumulate(sizes))[:-1]}, {axis})"

    def call(self, tensor: Tensor, args: Sequence[str]) -> str:
        x, listed = args[0], ", ".join(args)
        match tensor.op:
            case t.Transpose(axes):
                return f"{x}.T" if len(axes) == 2 else f"{x}.transpose{axes}"
            case t.Broadcast():
                return f"rt.broadcast({x}, {tensor.shape})"
            case t.Sum(axes):
                return f"{x}.sum({axes[0] if len(axes) == 1 else axes})"
            case t.Pad(axis, before, after):
                return f"rt.pad({x}, {axis}, {before}, {after})"
            case t.Concat(axis):
                return f"jnp.concatenate([{listed}], {axis})"
            case t.Gather(axis):
                return f'jnp.take({listed}, {axis}, mode="clip")'
            case t.Scatter(axis):
                return f"rt.scatter({x}, {axis}, {args[1]}, {tensor.shape[axis]})"
            case t.Einsum(spec):
                return f'einsum("{spec}", {listed})'
            case t.Convolve(spectral):
                return f"rt.{'convolve_spectral' if spectral else 'convolve'}({listed})"
            case t.Map("power", exponent):
                return f"rt.power({x}, {exponent!r})"
            case t.Map("guarded_power", exponent):
                return f"rt.guarded_power({x}, {exponent!r}, {NORM_FLOOR!r})"
            case t.Map("step"):
                return f"jnp.sign(jax.nn.relu({x}))"
            case t.Map(function):
                return f"{'jax.nn' if function in _IN_NN else 'jnp'}.{function}({x})"
        raise AssertionError(tensor.op)
