"""A factor on the drawn weights at which a deep stack of products can start to learn.

Each product doubles the degree, so after a few of them the first outputs can be 10¹² times the data's size.
"""

from collections.abc import Callable

_HOPELESS, _USUAL = 1e6, 10  # losses, where a model that knows nothing has about 1
_SHRINKING = 0.7, 0.5, 0.35, 0.25, 0.18, 0.12


def first_scale(loss_at: Callable[[float], float], default: float) -> float:
    """Return `default`, unless the first loss is hopeless there and usual at a smaller factor."""
    if loss_at(default) < _HOPELESS:
        return default
    smaller = (default * factor for factor in _SHRINKING)
    return next((init for init in smaller if loss_at(init) < _USUAL), default)
