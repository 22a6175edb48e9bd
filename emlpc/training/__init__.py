"""Training: from a compiled model and data files to weights, scalers and a checkpoint; and predictions from those.

Start at `fitting.py`, whose `Job.run` is a whole run on one page. It uses, in this order:

    settings.py                    the options, their checks and their defaults
    data.py                        files and dicts, read as checked arrays
    scalers/                       the changes of units and origin that the weights could undo
    features.py                    better coordinates for the optimiser, where scalers cannot reach
    objective.py, flow.py          the loss of one batch, through a solver under `--ode`
    batches.py, devices.py         shuffled batches, and their division among devices and hosts
    steps.py                       the compiled Adam steps
    loop.py, backup.py             rounds of steps, validation and checkpoints

`prediction.py` runs a trained model on data. Only `objective.py` and `batches.py` know how a batch is laid out.
"""
