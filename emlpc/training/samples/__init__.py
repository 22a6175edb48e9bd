"""Data with sets: reading it, running a model on it, and writing the results.

Start at `dataset.py`, whose `read_samples` turns any data into checked samples and their targets.

    records.py            samples as the data holds them, before they are checked
    structure_files.py    XYZ files, and all else that ASE reads and writes
    archives.py           `.npz` files, joined or rectangular
    element_tables.py     CSV files with a row for each element
    values.py             a record's value for each input and output
    targets.py            an output's data, checked
    periodicity.py        the warning for a periodic structure and a model without a cell

`running.py` runs a model on the samples, through `units.py`. `result_files.py` and `structure_output.py`
write what it gives.
"""
