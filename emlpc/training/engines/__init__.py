"""The two engines that take a run's steps. They compute the same loss and the same update, to rounding.

Start at `stepper.py`, which has the optimiser's constants, and all that the loop asks of an engine.

    jax_loss.py, jax_steps.py, devices.py     the loss and the steps in JAX, on any number of devices
    native_loss.py                            the loss and its gradient, as one tensor program
    native_arguments.py                       a chunk of batches, as that program reads it
    native_steps.py, native_steps.c           that program compiled, and a chunk of steps in one call of C

Nothing else that a native run imports may import JAX: that would double its memory and its time to start.
"""
