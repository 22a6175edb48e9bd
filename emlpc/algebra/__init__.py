"""Groups and representations, as immutable values.

The input is the matrices that a program gives: generators, the images of declared reps, and changes of
basis. The output is a `Group` and its `Rep`s, which are the types of a model's values. A rep is a direct sum
of copies of `Summand`s, a summand is a tensor product of `Leg`s, and a leg holds one matrix for each
generator. Products are not multiplied out, so `V**10` costs no more than `V`.

Start with `reps/leg.py` and `reps/rep.py`. Then read `units.py`: every matrix is stored in balanced
coordinates, so that no threshold here or later depends on the units in which it was written.
`groups/` computes with elements and Lie algebras, and `declared/` checks what a program declares.
"""

from emlpc.algebra.declared.groups import check_generator, declare_group, embed, wreath
from emlpc.algebra.declared.images import rep_from_function, rep_from_images
from emlpc.algebra.groups.group import Element, Factor, Generator, Group
from emlpc.algebra.reps.constructions import gated, real, rebase, tensors
from emlpc.algebra.reps.harmonics import harmonic
from emlpc.algebra.reps.intrinsic import adjoint, determinant, regular
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.powers import alt, sym
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand

__all__ = [
    "SCALAR",
    "Element",
    "Factor",
    "Generator",
    "Group",
    "Leg",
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
