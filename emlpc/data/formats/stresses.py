"""A stress, which data may give as a matrix, as six entries in Voigt's order, or as a virial."""

import logging
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import Chunk, Request, bad_data

VIRIAL = "virial"
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])  # each entry's place in (xx, yy, zz, yz, xz, xy)


def stress_field(request: Request) -> str | None:
    """Name the field that is a sample's stress, if one is wanted."""
    wanted = [
        name for name, field in request.fields.items() if field.size == 9 and not (field.per or field.timed)
    ]
    return next((name for name in wanted if name.casefold() == "stress"), None)


def with_full_stress(chunk: Chunk, request: Request) -> Chunk:
    name = stress_field(request)
    if name is None or name not in chunk.columns:
        return chunk
    return replace(chunk, columns={**chunk.columns, name: full_stress(chunk.columns[name])})


def full_stress(stresses: Array) -> Array:
    """Turn rows of six entries into matrices, and leave any others."""
    return stresses.reshape(-1, 6)[:, _VOIGT] if stresses[0].size == 6 else stresses


def voigt_stress(stresses: Array) -> Array:
    """Turn (..., 9) into (..., 6)."""
    return (stresses[..., [0, 4, 8, 5, 2, 1]] + stresses[..., [0, 4, 8, 7, 6, 3]]) / 2


def with_stress_of_virial(chunk: Chunk, name: str, request: Request) -> Chunk:
    """Put −virial/volume for the stress of structures that have none, or if `--columns` names the virial.

    GPUMD's dumps have both, and their `stress` is +virial/volume. Then too the virial is read, unless the
    user has scaled the stress.
    """
    columns, keys = dict(chunk.columns), dict(chunk.keys)
    virials, virial_keys = columns.pop(VIRIAL), keys.pop(VIRIAL)
    unused = replace(chunk, columns=columns, keys=keys, ignored=[*chunk.ignored, *virial_keys])
    is_needed = name not in columns or VIRIAL in request.columns
    if virials.dtype.kind not in "iuf" or virials[0].size != 9:
        if not is_needed:
            return unused
        problem = f"`{virial_keys[0]}` is not 9 numbers; if it is 6, programs differ in their order"
        raise bad_data(chunk.place(0), problem, "give all 9, or a `stress`")
    assert chunk.boxes is not None
    with np.errstate(all="ignore"):  # a flat cell is refused later, by name
        stresses = -virials.reshape(-1, 3, 3) / abs(np.linalg.det(chunk.boxes))[:, None, None]
    if not is_needed:
        given = full_stress(columns[name])
        if name in request.scaled or given.dtype.kind not in "iuf" or given.size != stresses.size:
            return unused
        given = given.reshape(stresses.shape)
        opposite = np.linalg.norm(given + stresses, axis=(1, 2)) < np.linalg.norm(given, axis=(1, 2)) / 10
        if not opposite.any():
            return unused
        if not chunk.first:
            message = "%s has a stress of +virial/volume, with compression positive, so its virial is read"
            logging.getLogger("emlpc").warning(message, chunk.source)
        stresses = np.where(opposite[:, None, None], stresses, given)
    return replace(chunk, columns={**columns, name: stresses}, keys={**keys, name: virial_keys})
