"""Groups and representations, as immutable values."""

from emlpc.algebra.declared.groups import check_generator, declare_group, embed, wreath
from emlpc.algebra.declared.images import rep_from_function, rep_from_images
from emlpc.algebra.groups.elements import Element
from emlpc.algebra.groups.group import Factor, Generator, Group
from emlpc.algebra.reps.atom import Atom
from emlpc.algebra.reps.constructions import gated, real, rebase, tensors
from emlpc.algebra.reps.harmonics import harmonic
from emlpc.algebra.reps.intrinsic import adjoint, determinant, regular
from emlpc.algebra.reps.powers import alt, sym
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand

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
