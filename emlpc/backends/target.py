"""The interface of a target. Each folder beside this file has a `target.py`, which defines its `TARGET`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler, loses_digits
from emlpc.ir.signature import first_weights
from emlpc.lower.program import Lowering, lower


@dataclass(frozen=True)
class Build:
    """A model to build, with the weights of its checkpoint if it has one, and the user's options."""

    graph: BlockGraph
    scalers: Mapping[str, Scaler] = field(default_factory=dict)
    trained: Mapping[str, Array] | None = None
    name: str = "model"  # of the folder that is written
    dtype: str = "float32"
    named: bool = False  # whether each input and output goes under its own name

    def program(self, lowering: Lowering) -> Program:
        return lower(self.graph, self.scalers, lowering)

    @property
    def weights(self) -> Mapping[str, Array]:
        """The checkpoint's weights, or else those that the JAX package draws from `jax.random.key(0)`."""
        return first_weights(self.graph.weights, 0) if self.trained is None else self.trained

    @property
    def needs_float64(self) -> str | None:
        """Why float32 cannot apply the scalers, if it cannot."""
        return loses_digits(self.graph, self.scalers)


@dataclass(frozen=True)
class Package:
    """The files of a build, and the bytes of memory that they need, where a target knows them."""

    files: dict[str, bytes]
    memory: Mapping[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """`emit` lowers a model by `lowering`, and by any variants that the package also holds, and prints it."""

    lowering: Lowering
    emit: Callable[[Build], Package]
    options: tuple[str, ...] = ()  # those of `dtype` and `named` that it obeys
    holds_weights: bool = False  # whether a package cannot be given other weights later
    made_by_user: tuple[str, ...] = ()  # files that `make` adds to the folder, which a new build removes
