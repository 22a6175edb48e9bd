"""Groups and reps that a program declares, and the checks that they are what they claim.

The input is a program's own matrices, in any units. The output is a `Group` or a `Rep` in balanced
coordinates, or a `Fault` that names the relation that is broken. Start with `groups.py` and `images.py`.
A declared rep must be a homomorphism: `relations.py` tests that on the discrete generators, and
`brackets.py` on the Lie algebra.
"""
