"""Refusing values that JAX traces, and that are known only when the traced code runs."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def refusing(x: Any, parts: Sequence[Any], forbidden: Sequence[bytes], message: str) -> Any:
    """x itself. But if the `parts`, joined in float32, are `forbidden`, computing x raises the message."""
    joined = jnp.concatenate(parts).astype(np.float32)
    rows = [np.frombuffer(row, np.float32) for row in forbidden if len(row) == joined.nbytes]
    is_wrong = (np.reshape(rows, (-1, joined.size)) == joined).all(1).any()

    def on_host(is_wrong: Any) -> Any:
        if is_wrong:  # under `vmap`, both branches run
            raise ValueError(message)
        return np.int8(1)

    def refuse() -> Any:
        return jax.pure_callback(
            on_host, jax.ShapeDtypeStruct((), np.int8), is_wrong, vmap_method="sequential"
        )

    # Other values never call the host, which would slow every step.
    return x * jax.lax.cond(is_wrong, refuse, lambda: jnp.int8(1))
