"""Running a trained model: on data with `predict`, and in ASE with `Calculator`.

Start at `running.py`, which runs checked samples in batches, on either engine, in the data's units.

    prediction.py   `predict`
    calculator.py   `Calculator`, which runs each model by `structures.py`, and has its `hessian.py`
    moving.py       the native call that it repeats in dynamics
    committee.py    the mean and the spread of several models, for both
    forward.py      one batch on either engine
    rollouts.py     the paths of a model that was trained with `--ode`, by the solver of `flow.py`
    scoring.py      the errors of results against their data
"""
