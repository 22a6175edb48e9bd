"""An `ase.Atoms` as a sample. ASE itself is never imported."""

from collections.abc import Mapping
from typing import Any

from emlpc.samples.interface import Interface


def as_dict(sample: Any, interface: Interface) -> Mapping[str, Any]:
    """A dict as it is; or a structure's `species`, `position` and `cell`, and other keys in any case."""
    if isinstance(sample, Mapping) or not hasattr(sample, "get_chemical_symbols"):
        return sample
    results = getattr(sample.calc, "results", {})
    own = {key.lower(): value for key, value in (sample.info | sample.arrays | results).items()}
    species = interface.inputs.get("species")
    by_number = species is not None and not isinstance((species.labels or [0])[0], str)
    own["species"] = sample.numbers if by_number else sample.get_chemical_symbols()
    own["position"] = sample.positions
    own["cell"] = sample.cell.array * sample.pbc[:, None]
    names = [*interface.inputs, *interface.outputs, *interface.sets]
    return {name: own[name.lower()] for name in names if name.lower() in own}
