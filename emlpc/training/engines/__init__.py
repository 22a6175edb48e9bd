"""The two engines. Each compiles and calls the programs of `loss.py` and `update.py`.

Start at `stepper.py`, which has all that the loop asks of an engine.

    native_steps.py                           a whole step as one program, and a chunk of steps as one call
    jax_steps.py, padding.py, devices.py      the steps in JAX, on any number of devices

Nothing else that a native run imports may import JAX: that would double its memory and its time to start.
"""
