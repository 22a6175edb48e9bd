"""What a node of the typed graph computes. `docs/layers.md` gives each formula."""

from dataclasses import dataclass, field
from typing import TypeAlias

from emlpc.algebra.matrices import Matrix
from emlpc.algebra.reps.summand import Summand

FUNCTIONS = (
    *("silu", "relu", "elu", "gelu", "tanh", "sigmoid", "softplus"),
    *("exp", "log", "sqrt", "sin", "cos", "abs"),
)
ODD_FUNCTIONS = ("tanh", "sin")

BILINEAR_SCALE = 0.1
LAYERNORM_EPSILON = 1e-6
NORM_FLOOR = 1e-24  # below this squared length, a norm and its derivatives are 0


@dataclass(frozen=True)
class Input:
    pass


@dataclass(frozen=True)
class Linear:
    bias: bool
    support: int | None
    relax: float


@dataclass(frozen=True)
class Param:
    pass


@dataclass(frozen=True, eq=False)
class Fixed:
    matrix: Matrix = field(repr=False)


@dataclass(frozen=True)
class Bilinear:
    pass


@dataclass(frozen=True)
class Product:
    pass


@dataclass(frozen=True)
class Outer:
    pass


@dataclass(frozen=True)
class Inner:
    """Of two inputs, or of one with itself."""


@dataclass(frozen=True)
class Norm:
    pass


@dataclass(frozen=True)
class Differences:
    pass


@dataclass(frozen=True)
class Pool:
    sites: Summand
    mean: bool


@dataclass(frozen=True)
class Gate:
    pass


@dataclass(frozen=True)
class Function:
    name: str


@dataclass(frozen=True)
class Power:
    exponent: float


@dataclass(frozen=True)
class Combination:
    """`shift` plus the inputs times their `coefficients`."""

    coefficients: tuple[float, ...]
    shift: float = 0.0


@dataclass(frozen=True)
class Scale:
    """The first input times, or over, the second."""

    divide: bool


@dataclass(frozen=True)
class LayerNorm:
    pass


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class Grad:
    """Of the first input with respect to the second."""


@dataclass(frozen=True)
class Concat:
    """With one input, it only gives the value an equal type, which may be laid out otherwise."""


Op: TypeAlias = (
    Input
    | Linear
    | Param
    | Fixed
    | Bilinear
    | Product
    | Outer
    | Inner
    | Norm
    | Differences
    | Pool
    | Gate
    | Function
    | Power
    | Combination
    | Scale
    | LayerNorm
    | Dropout
    | Grad
    | Concat
)


def title(op: Op) -> str:
    """What to call the op in comments and tables."""
    match op:
        case Function(name):
            return name
        case Pool(mean=mean):
            return "mean" if mean else "sum"
        case Combination(coefficients):
            return "add" if len(coefficients) > 1 else "affine"
    return type(op).__name__.lower()
