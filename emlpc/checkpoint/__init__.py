"""A model and its weights as one safetensors file.

Input: a `Checkpoint` (`contents.py`), to write; or a file of any format so far, to read.
Output: a file of the current format; or a `Checkpoint` whose parts have been checked to fit each other.

    file ─ unpack ─→ JSON and arrays ─ upgrade ─→ format 3 ─ read ─→ Checkpoint ─ validate

Start at `file.py`. `format1.py` and `format2.py` describe the released formats, and are frozen.
`format3.py` ties stored records to today's classes: to store a new op or field, add a row there.
`resize.py` carries saved weights over to the same model at another size.
"""
