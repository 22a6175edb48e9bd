"""emlpc as a contender in `native_calls.py`: examples/mace.emlp on the native engine, without JAX."""

from pathlib import Path

import numpy as np
from ase import Atoms

from benchmarks.structures import measure
from emlpc import Calculator, Model, compile

EXAMPLES = Path(__file__).parent.parent / "examples"


def random_weights(model: Model) -> dict[str, np.ndarray]:
    """Drawn as `model.init` draws them."""
    rng = np.random.default_rng(0)
    weights = model.network.graph.weights
    return {name: rng.normal(w.mean, w.scale, w.shape).astype(np.float32) for name, w in weights.items()}


def calculator(atoms: Atoms, setting: str, width: int) -> Calculator:
    model = compile(EXAMPLES / "mace.emlp", elements=sorted(set(atoms.symbols)), width=width)
    return Calculator(model, random_weights(model), engine="native")


if __name__ == "__main__":
    measure(None, calculator)
