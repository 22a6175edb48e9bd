"""A record's value for each input and output, under the keys that `--columns` gives."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.samples.interface import SampleError
from emlpc.samples.ports import Port
from emlpc.samples.structures import Structure, full_stress, is_structure, periodic_cell
from emlpc.training.fields import Columns

VIRIAL = "virial"
_MATRIX = Port("V**2", 9)


def is_stress(name: str, port: Port) -> bool:
    return name.lower() == "stress" and port.size == 9 and not port.per


def keys_of(record: Any) -> Sequence[str]:
    return Structure(record).names() if is_structure(record) else [str(key) for key in record]


def values_of(record: Any, ports: Mapping[str, Port], columns: Columns) -> dict[str, Any]:
    """The ports that a dict or an `ase.Atoms` has values for."""
    if not is_structure(record) and not isinstance(record, Mapping):
        raise SampleError(f"a sample is a dict or an `ase.Atoms`, not {type(record).__name__}")
    found = {}
    for name, port in ports.items():
        if is_stress(name, port):
            value = _stress(record, name, ports, columns)
        else:
            value = _value(record, columns.get(name, [name]), port)
        if value is not None:
            found[name] = value
    return found


def _value(record: Any, keys: Sequence[str], port: Port) -> Any:
    """Several keys lie side by side, as the columns of a table do."""
    parts = [Structure(record).get(key, port) if is_structure(record) else record.get(key) for key in keys]
    missing = [key for key, part in zip(keys, parts, strict=True) if part is None]
    if len(keys) == 1 or len(missing) == len(keys):
        return parts[0]
    if missing:
        raise SampleError(f"it has only some of {', '.join(keys)}: `{missing[0]}` is missing")
    arrays = [np.atleast_1d(_numbers(key, part)) for key, part in zip(keys, parts, strict=True)]
    if not port.per:
        return np.concatenate([array.ravel() for array in arrays])
    if len(set(map(len, arrays))) > 1:
        raise SampleError(f"{', '.join(keys)} have different numbers of elements")
    return np.column_stack([array.reshape(len(array), int(np.prod(array.shape[1:]))) for array in arrays])


def _numbers(key: str, value: Any) -> Array:
    try:
        return np.asarray(value) if np.iscomplexobj(value) else np.asarray(value, float)
    except (TypeError, ValueError):
        raise SampleError(f"`{key}` is not an array of numbers") from None


def _stress(record: Any, name: str, ports: Mapping[str, Port], columns: Columns) -> Array | None:
    """A structure's virial serves if it has no stress, or if `--columns` names it."""
    if is_structure(record) and "cell" in ports and not record.pbc.all():
        return None  # without a volume, a model's stress is 0 whatever its weights
    stress = _value(record, columns.get(name, [name]), _MATRIX)
    if is_structure(record) and name not in columns and (stress is None or VIRIAL in columns):
        return _stress_of_virial(record, columns.get(VIRIAL, [VIRIAL]))
    return None if stress is None else full_stress(_numbers(name, stress))


def warn_of_stress_sign(atoms: Any, stress: Array, place: str) -> bool:
    """Warn, and say so, if a stress is +virial/volume. GPUMD writes it so, with compression positive."""
    try:
        expected = _stress_of_virial(atoms, [VIRIAL])
    except SampleError:
        return False
    if (
        expected is None
        or not np.linalg.norm(stress.ravel() + expected.ravel()) < np.linalg.norm(stress) / 10
    ):
        return False
    logging.getLogger("emlpc").warning(
        "%s has a stress of +virial/volume, so its compression may be positive, and not its tension; "
        "`--columns virial=virial` reads the virial instead",
        place,
    )
    return True


def _stress_of_virial(atoms: Any, keys: Sequence[str]) -> Array | None:
    """−virial/volume. A structure that does not repeat in every direction has none."""
    virial = _value(atoms, keys, _MATRIX)
    volume = abs(np.linalg.det(periodic_cell(atoms)))
    if virial is None or not volume:
        return None
    virial = _numbers(keys[0], virial)
    if virial.size != 9:
        problem = f"`{keys[0]}` has {virial.size} entries, and programs differ in their order"
        raise SampleError(problem, "give all 9, or a `stress`")
    return -virial / volume
