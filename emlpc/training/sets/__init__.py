"""Training a model with sets: all that differs from training on rows. The loop and the steps are the same.

Start at `task.py`, which gives `fitting.py` its data, its loss and its batches.

    outputs.py       which outputs are sums, forces or stresses, and their default losses and weights
    observing.py     the data as the scalers see it
    packing.py       which samples share a step, so that all steps have one or two padded shapes
    batches.py       those samples as arrays, with each target's share in the loss
    joined.py        the same without padding, for the native engine
    objective.py     the form of such a batch
"""
