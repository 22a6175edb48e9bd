"""Data: from files, arrays or structures to checked columns, and from those to the samples of each step.

A data set is one array for each port and offsets for each set; a model without sets has no offsets.
Start at `reading.py`, whose `read` is the whole way on one page:

    formats/         a reader for each kind of file, which yields chunks of raw columns; and the writers
    request.py       the user's options, and what a model asks of the readers
    conversion.py    a chunk, checked by `emlpc/samples/`, with its edges, its weights and `targets.py`
    storage.py       the chunks collected, in memory or in one mapped file
    cache.py         that file, kept for the next run
    dataset.py       the result

`sampler.py` and `packing.py` choose the samples of each step, and `units.py` turns them into what the network
takes. `emlpc/samples/joining.py` then makes a batch of them, and pads it if JAX is to run it.
"""
