"""How the package's own JAX primitives are defined, and the rules of linear and bilinear maps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import factorial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Rule = Callable[..., Any]

GPUS = "cuda", "rocm"


def define_taylor(primitive: Primitive, rule: Rule) -> None:
    """Register a rule for `jet`. Under a name of its own, cloudpickle would copy JAX's table of them."""
    jet.jet_rules[primitive] = rule


def under_mesh(*arrays: jax.Array) -> bool:
    """Whether a mesh shards these arrays. Only JAX's own operations have rules that follow its sharding."""
    return not all(jax.typeof(x).sharding.mesh.empty for x in arrays)


def is_real(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


@dataclass(eq=False)
class LazyPrimitive:
    """A primitive that is defined when it is first called, and is pickled without that definition.

    JAX keeps a primitive's rules in tables of its own, so the copy that cloudpickle would make has none.
    """

    name: str
    compute: Rule  # in JAX's own operations
    result: Rule  # gives the type of the result
    mapped: Rule  # for `vmap`
    differentiate: Callable[[Primitive], None]  # registers the rules for `jvp`, `vjp` and `jet`
    platforms: Mapping[str, Rule] = field(default_factory=dict)  # where it is computed in another way
    multiple_results: bool = False
    _primitive: Primitive | None = None

    def __call__(self, *operands: Any, **parameters: Any) -> Any:
        if self._primitive is None:
            self._primitive = self._defined()
        return self._primitive.bind(*operands, **parameters)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_primitive": None}

    def _defined(self) -> Primitive:
        primitive = Primitive(f"emlpc_{self.name}")
        primitive.multiple_results = self.multiple_results
        primitive.def_impl(self.compute)
        primitive.def_abstract_eval(self.result)
        batching.primitive_batchers[primitive] = self.mapped
        self.differentiate(primitive)
        for platform, rule in [(None, self.compute), *self.platforms.items()]:
            mlir.register_lowering(primitive, mlir.lower_fun(rule, self.multiple_results), platform=platform)
        return primitive


def linear(transpose: Rule, primitive: Primitive) -> None:
    """Register the rules of a map that is linear in its real operands together. The others are indices."""

    def applied(xs: Sequence[Any], changes: Sequence[Any], **parameters: Any) -> Any:
        operands = (ad.instantiate_zeros(dx) if is_real(x) else x for x, dx in zip(xs, changes, strict=True))
        return primitive.bind(*operands, **parameters)

    def pushed(xs: Sequence[Any], dxs: Sequence[Any], **parameters: Any) -> Any:
        return primitive.bind(*xs, **parameters), applied(xs, dxs, **parameters)

    def pulled(g: Any, *xs: Any, **parameters: Any) -> list[Any]:
        cotangents = [None] * len(xs) if isinstance(g, ad.Zero) else transpose(g, *xs, **parameters)
        return [found if ad.is_undefined_primal(x) else None for x, found in zip(xs, cotangents, strict=True)]

    def taylor(xs: Sequence[Any], series: Sequence[Sequence[Any]], **parameters: Any) -> Any:
        orders = zip(*series, strict=True)
        return primitive.bind(*xs, **parameters), [applied(xs, terms, **parameters) for terms in orders]

    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = pushed, pulled
    define_taylor(primitive, taylor)


def bilinear(cotangent: Rule, primitive: Primitive) -> None:
    """Register the rules of a product. `cotangent(side, g, a, b)` gives that of the operand 0 or 1."""

    def taylor(operands: Sequence[Any], series: Sequence[Sequence[Any]], **parameters: Any) -> Any:
        """The Taylor coefficients of a product are cₖ = Σⱼ aⱼ bₖ₋ⱼ."""
        a, b = ([x, *terms] for x, terms in zip(operands, series, strict=True))
        c = [sum(primitive.bind(a[j], b[k - j], **parameters) for j in range(k + 1)) for k in range(len(a))]
        return c[0], c[1:]

    ad.defbilinear(primitive, partial(cotangent, 0), partial(cotangent, 1))
    define_taylor(primitive, taylor)


def taylor_by_derivatives(primitive: Primitive) -> None:
    """Register a rule for `jet` that nests `jvp`, for a primitive with several results."""

    def derivative(function: Rule, t: Any) -> Any:
        return jax.jvp(function, (t,), (1.0,))[1]

    def taylor(xs: Sequence[Any], series: Sequence[Sequence[Any]], **parameters: Any) -> Any:
        def along(t: Any) -> Any:
            changes = (sum(t**n * c for n, c in enumerate(terms, 1)) for terms in series)
            moved = (x + dx if is_real(x) else x for x, dx in zip(xs, changes, strict=True))
            return primitive.bind(*moved, **parameters)

        function: Rule = along
        orders = []
        for n in range(1, len(series[0]) + 1):
            function = partial(derivative, function)
            orders.append([y / factorial(n) for y in function(0.0)])
        return primitive.bind(*xs, **parameters), [list(terms) for terms in zip(*orders, strict=True)]

    define_taylor(primitive, taylor)
