"""examples/mace.emlp in symmetrix-xl, which generates native code for a model of mace-torch.

Its settings are its two profiles, `speed` and `capacity`. It computes the edges within its `skin` too,
so a thin one is its fastest.
"""

from tempfile import NamedTemporaryFile

import torch
from ase import Atoms
from symmetrix import Symmetrix

from benchmarks.peers.mace_torch import network
from benchmarks.structures import measure


def calculator(atoms: Atoms, setting: str, width: int, skin: float) -> Symmetrix:
    numbers = sorted(set(atoms.numbers.tolist()))
    with NamedTemporaryFile(suffix=".model") as file:
        torch.save(network(numbers, "eager", width), file.name)
        return Symmetrix(
            file.name, species=numbers, dtype="float32", execution_profile=setting, neighbor_skin=skin
        )


if __name__ == "__main__":
    measure(None, calculator)
