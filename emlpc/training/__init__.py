"""Training: from a compiled model and its data to weights, scalers and a checkpoint.

Start at `fitting.py`, whose `Job.run` is a whole run on one page. It uses, in this order:

    settings.py                    the options, their checks and their defaults
    task.py, row_task.py, sets/    what differs between models without sets and with them
    data.py                        files and dicts, read as checked arrays (tables.py reads CSV)
    samples/                       the same for data with sets
    scalers/                       the changes of units and origin that the weights could undo
    features.py                    better coordinates for the optimiser, where scalers cannot reach
    initial.py                     the first weights
    objective.py, flow.py          the loss of one batch, through a solver under `--ode`
    batches.py, hosts.py           shuffled batches, and what several hosts decide together
    engines/                       the compiled Adam steps, in JAX or in native code
    loop.py, clock.py, backup.py   rounds of steps, validation, the time limit and checkpoints
    not_finite.py                  the layer to blame, when a value is NaN or infinite

`prediction.py` runs a trained model on data, and `scoring.py` measures its errors. The loop takes a
batch as any pytree: only the losses, `objective.py` and `batches.py`, here and in `sets/`, know its layout.
"""
