"""From a group's generators to well-scaled constraints that an invariant must meet.

The input is a leg's images. The output is its constraint *operators*: matrices of norm near 1, whose common
null space is the invariants. Start with `generators.py`, which defines them. `action.py` gives them for one
leg, in the coordinates that `unitarise.py` finds, and `constraints.py` applies them to a tensor product.
`lie.py`, `thinning.py` and `steps.py` choose better Lie generators; `roughness.py` notices rounded ones.
"""
