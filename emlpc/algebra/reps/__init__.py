"""Representations, and the constructions that make one from another.

Start with `leg.py`, `summand.py` and `rep.py`: a rep given by matrices, a tensor product of those, and a
direct sum of those. The other files take reps or a group, and give a new rep: `powers.py` (`Sym`, `Alt`),
`harmonics.py` (traceless tensors), `intrinsic.py` (`Det`, `Adjoint`, `Regular`) and `constructions.py`
(`rebase`, `real`, `tensors`, `gated`). `intertwiners.py` checks that a given matrix is an equivariant map.
"""
