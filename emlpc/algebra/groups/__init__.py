"""Matrix groups: their generators, their Lie algebras and their elements."""
