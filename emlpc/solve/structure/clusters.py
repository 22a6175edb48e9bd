"""Axes on which different factors of a direct product act can be solved apart."""

from collections.abc import Sequence


def clusters(supports: Sequence[frozenset[int]]) -> list[list[int]]:
    """The axes, grouped so that no two groups share a factor. Those that nothing moves stay together."""
    found: list[tuple[frozenset[int], list[int]]] = []
    for axis, support in enumerate(supports):
        met = [cluster for cluster in found if cluster[0] & support or cluster[0] == support]
        factors = support.union(*(factors for factors, _ in met))
        axes = sorted([axis, *(other for _, axes in met for other in axes)])
        found = [cluster for cluster in found if cluster not in met] + [(factors, axes)]
    return sorted(axes for _, axes in found)
