from emlpc.training.outputs import scored_outputs, summed_sets  # noqa: F401
