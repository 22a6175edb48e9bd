"""Training: from a compiled model and a data set to weights, scalers and a checkpoint.

Start at `fitting.py`, whose `Job.run` is a whole run on one page. It uses, in this order:

    settings.py, resuming.py, run.py      the options and their defaults; a saved run
    targets.py, holding_out.py            whether the data serves, and its part for validation
    scalers/                              the changes of unit and origin
    outputs.py, objective.py              the kind of each output, and the loss and weight that suit it
    features.py                           better coordinates for the optimiser, where scalers cannot reach
    batches.py, augmentation.py           each step's samples, with the arguments of their loss
    loss.py, update.py, optimizers/       a step, as tensor programs on the state of `vectors.py`
    engines/                              those programs compiled, in native code or in JAX
    freezing.py                           the weights that `--freeze` names
    course.py                             each step's batches, and the optimiser's revisions between steps
    loop.py, clock.py, backup.py          rounds of steps, validation, the time limit and checkpoints
    progress.py                           the bar or the log
    hosts.py                              what several hosts decide together
    label_check.py                        a wrong sign or unit in labels: `contradictions.py`, `trials.py`
    not_finite.py                         the layer to blame, when a value is NaN or infinite
"""
