"""emlpc as a contender in `potentials.py`: examples/mace.emlp, on the JAX target."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from ase import Atoms

from benchmarks.adam import adam_step
from benchmarks.structures import LEARNING_RATE, MOLECULE_ELEMENTS, Call, measure
from emlpc import Calculator, compile
from emlpc.backends.interface import interface_of
from emlpc.samples.joining import Batch, arrays_of, samples_of

_SPARE_EDGES = 1.03  # training packs its batches about this tightly
_SOURCE = Path(__file__).parent.parent / "examples" / "mace.emlp"


def objective(
    frames: Sequence[Atoms], setting: str, width: int = 32, spare: float = _SPARE_EDGES
) -> tuple[Any, Any, Any]:
    """The loss, its weights and its batch."""
    model = compile(_SOURCE, elements=MOLECULE_ELEMENTS, width=width).only("energy", "forces")

    def loss(params: Any, batch: Any) -> Any:
        found = model.apply(params, batch)
        return jnp.mean(found["energy"] ** 2) + jnp.mean(found["forces"] ** 2)

    interface = interface_of(model.network.graph)
    samples = samples_of(interface, frames)
    sizes = {
        "batch": samples.size,
        "Atom": samples.rows("Atom"),
        "Bond": round(spare * samples.rows("Bond")),
    }
    batch = Batch(arrays_of(interface, samples, sizes))
    return loss, model.init(jax.random.key(0)), batch


def training_step(frames: Sequence[Atoms], setting: str) -> Call:
    return adam_step(*objective(frames, setting), LEARNING_RATE)


def calculator(atoms: Atoms, setting: str) -> Calculator:
    model = compile(_SOURCE, elements=sorted(set(atoms.symbols)))
    return Calculator(model, model.init(jax.random.key(0)), engine="jax")


if __name__ == "__main__":
    measure(training_step, calculator)
