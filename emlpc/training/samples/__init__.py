"""Data with sets: reading it, running a model on it, and writing the results.

Start at `dataset.py`, whose `read_samples` turns any data into checked samples and their targets.

    records.py            samples as the data holds them, before they are checked
    structure_files.py    XYZ files, and all else that ASE reads and writes
    archives.py           `.npz` files, joined or rectangular
    element_tables.py     CSV files with a row for each element
    values.py             a record's value for each input and output
"""
