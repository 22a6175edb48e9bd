"""Laying a set's edges out in tiles, each of which has one target.

A target's edges fill as many tiles as they need, and the last one has spare slots. With two slots to a tile,
the five edges with the targets [0, 0, 0, 2, 2] become

    edges    [[0, 1], [2, 5], [3, 4], [5, 5]]     5 is past the end, and marks a spare slot
    targets  [0, 0, 2, 3]                         and so does 3, for a spare tile

The number of tiles is the most that any graph of these sizes could need, so it causes no new compilation.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from emlpc.ir.signature import Role

Array = jax.Array

_SLOTS = 8, 16, 32  # fewer are too few for a matrix product
_SPARE = 0.3  # a larger tile is taken if its spare slots are at most this fraction of the edges
_GPU_SLOTS, _GPU_SPARE = (4, 8), 0.15  # there a tile's sum is a fused loop, and memory is dear


def tiles(
    arrays: Mapping[str, Array], name: str, sources: str, targets: str, gpu: bool = False
) -> dict[str, Array]:
    """Return the indices that a network reads for the tiled set `name`, whose ends are in two plain sets."""
    source, target = arrays[Role.SOURCE.of(name)], arrays[Role.TARGET.of(name)]
    source_count, target_count = (arrays[Role.SAMPLE.of(end)].shape[0] for end in (sources, targets))
    edges, shared_target = _tiled(target, target_count, _slots(len(target), target_count, gpu))
    return {
        Role.TILE_EDGES.of(name): edges,
        Role.TILE_SOURCES.of(name): jnp.append(source, source_count)[edges],
        Role.TILE_TARGETS.of(name): jnp.append(target, target_count)[edges],
        Role.TILE_TARGET.of(name): shared_target,
        Role.SLOTS.of(name): jnp.arange(edges.shape[1]),
    }


def _tiled(target: Array, parents: int, slots: int) -> tuple[Array, Array]:
    """Return each tile's edges, and its target. The edges may come in any order."""
    count = target.shape[0]
    tile_count = min(count, (count + parents * (slots - 1)) // slots)

    order = jnp.argsort(target).astype(target.dtype)  # padding comes last
    degrees = jnp.zeros(parents + 1, target.dtype).at[target].add(1, mode="drop").at[parents].set(0)
    needed = (degrees + slots - 1) // slots
    edge_ends, tile_ends = jnp.cumsum(degrees), jnp.cumsum(needed)

    # A tile's target is the number of targets whose tiles have ended before it.
    ended = jnp.zeros(tile_count, target.dtype).at[tile_ends[:parents]].add(1, mode="drop")
    targets = jnp.cumsum(ended)
    earlier_tiles = jnp.arange(tile_count) - (tile_ends - needed)[targets]
    first = (edge_ends - degrees)[targets] + slots * earlier_tiles
    places = first[:, None] + jnp.arange(slots)
    places = jnp.where(places < edge_ends[targets][:, None], places, count)
    return jnp.append(order, count)[places], targets


def _slots(count: int, parents: int, gpu: bool) -> int:
    choices, spare = (_GPU_SLOTS, _GPU_SPARE) if gpu else (_SLOTS, _SPARE)
    roomy = [slots for slots in choices if parents * (slots - 1) <= spare * count]
    return max(roomy, default=choices[0])
