"""Matrix groups: their generators, their Lie algebras and their elements.

Start with `group.py`, where a group is a direct product of factors, each a list of generators. From these,
`closure.py` finds a basis of the Lie algebra, and `cayley.py` lists elements, breadth first through the
Cayley graph. A random element is a word in the generators, and `elements.py` evaluates it on any rep.
"""
