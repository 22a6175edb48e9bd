"""What the package's own JAX primitives share."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive


def under_mesh(*arrays: jax.Array) -> bool:
    """There, only JAX's own operations are used, since their rules follow the sharding."""
    return not all(jax.typeof(x).sharding.mesh.empty for x in arrays)


def taylor_of_product(
    product: Primitive,
    operands: Sequence[jax.Array],
    series: Sequence[Sequence[jax.Array]],
    **parameters: Any,
) -> Any:
    """The rule for `jax.experimental.jet`: the Taylor coefficients of a product are cₖ = Σⱼ aⱼ bₖ₋ⱼ."""
    a, b = ([x, *terms] for x, terms in zip(operands, series, strict=True))
    c = [sum(product.bind(a[j], b[k - j], **parameters) for j in range(k + 1)) for k in range(len(a))]
    return c[0], c[1:]


class LazyPrimitive:
    """Defines the primitive on first use, and is pickled without it.

    JAX keeps a primitive's rules in tables of its own, so the copy that cloudpickle would make has none.
    """

    _primitive: Primitive | None = None

    def __init__(self, define: Callable[[], Primitive]) -> None:
        self._define = define

    def get(self) -> Primitive:
        if self._primitive is None:
            self._primitive = self._define()
        return self._primitive

    def __getstate__(self) -> dict[str, Any]:
        return {"_define": self._define}
