"""Groups and representations, as immutable values."""

from emlpc.algebra.atom import Atom
from emlpc.algebra.constructions import gated, real, rebase, tensors
from emlpc.algebra.declare import check_generator, declare_group, embed, wreath
from emlpc.algebra.elements import Element
from emlpc.algebra.group import Factor, Generator, Group
from emlpc.algebra.harmonics import harmonic
from emlpc.algebra.images import rep_from_function, rep_from_images
from emlpc.algebra.intrinsic import adjoint, determinant, regular
from emlpc.algebra.powers import alt, sym
from emlpc.algebra.rep import Rep
from emlpc.algebra.summand import SCALAR, Summand

__all__ = [
    "SCALAR",
    "Atom",
    "Element",
    "Factor",
    "Generator",
    "Group",
    "Rep",
    "Summand",
    "adjoint",
    "alt",
    "check_generator",
    "declare_group",
    "determinant",
    "embed",
    "gated",
    "harmonic",
    "real",
    "rebase",
    "regular",
    "rep_from_function",
    "rep_from_images",
    "sym",
    "tensors",
    "wreath",
]
