"""A stress, which data may give as a matrix, as six entries in Voigt's order, or as a structure's virial."""

from dataclasses import replace
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import Chunk, Request, bad_data

VIRIAL = "virial"
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])  # each entry's place in (xx, yy, zz, yz, xz, xy)


def full_stress(stresses: Array) -> Array:
    """Turn rows of six entries into matrices, and leave any others."""
    return stresses.reshape(-1, 6)[:, _VOIGT] if prod(stresses.shape[1:]) == 6 else stresses


def voigt_stress(stresses: Array) -> Array:
    """Turn (..., 9) into (..., 6)."""
    return (stresses[..., [0, 4, 8, 5, 2, 1]] + stresses[..., [0, 4, 8, 7, 6, 3]]) / 2


def may_read_virial(request: Request) -> bool:
    return _stress_field(request) not in (None, *request.columns) and VIRIAL not in request.fields


def _stress_field(request: Request) -> str | None:
    matrices = [
        k for k, field in request.fields.items() if field.size == 9 and not (field.per or field.timed)
    ]
    return next((name for name in matrices if name.casefold() == "stress"), None)


def with_stress(chunk: Chunk, request: Request) -> Chunk:
    """Give a chunk its stresses as matrices."""
    columns, keys, name = dict(chunk.columns), dict(chunk.keys), _stress_field(request)
    for key in name, "stresses":  # ASE's name for those of the atoms
        if key in columns and request.fields[key].size == 9:
            columns[key] = full_stress(columns[key])
    if name is None:
        return replace(chunk, columns=columns)
    has_volume = chunk.boxes is not None and chunk.boxes.any(2).all()
    if may_read_virial(request) and VIRIAL in columns:
        del columns[VIRIAL], keys[VIRIAL]
        given = None if VIRIAL in request.columns else columns.get(name)
        is_scaled = given is not None and "stress" in map(str.casefold, request.scaled)
        if has_volume and not is_scaled and (stresses := _of_virials(chunk, given)) is not None:
            columns[name], keys[name] = stresses, chunk.keys[VIRIAL]
            if given is not None:
                problem = "has a stress of +virial/volume, with compression positive, so its virial is read"
                chunk = replace(chunk, warning=f"{chunk.source} {problem}")
    # Without a volume, the stress of a model with a cell is 0 whatever its weights.
    if chunk.boxes is not None and not has_volume and "cell" in request.fields and name in columns:
        del columns[name], keys[name]
    unread = [key for own in chunk.keys.values() if own not in keys.values() for key in own]
    return replace(chunk, columns=columns, keys=keys, ignored=[*chunk.ignored, *unread])


def _of_virials(chunk: Chunk, given: Array | None) -> Array | None:
    """Compute −virial/volume. It replaces a `given` stress only of the opposite sign, as in GPUMD's dumps."""
    virials = chunk.columns[VIRIAL]
    if not all(x.dtype.kind in "iuf" and x[0].size == 9 for x in (virials, given) if x is not None):
        if given is not None:
            return None
        problem = f"`{chunk.keys[VIRIAL][0]}` is not 9 numbers; if it is 6, programs differ in their order"
        raise bad_data(chunk.place(0), problem, "give all 9, or a `stress`")
    with np.errstate(all="ignore"):  # a flat cell, or a value that is not finite, is refused later
        stresses = -virials.reshape(-1, 9) / abs(np.linalg.det(np.asarray(chunk.boxes)))[:, None]
        if given is None:
            return stresses
        given = given.reshape(-1, 9)
        opposite = np.linalg.norm(given + stresses, axis=1) < np.linalg.norm(given, axis=1) / 10
    return np.where(opposite[:, None], stresses, given) if opposite.any() else None
