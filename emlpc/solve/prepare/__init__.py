"""From a group's generators to well-scaled constraints that an invariant must meet."""
