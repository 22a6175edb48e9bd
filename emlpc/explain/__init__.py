"""What the compiler made of a model: as a summary, as a picture, or stage by stage.

The input is a model's graphs, and the output text or SVG for `emlpc explain`. Nothing here changes a graph.
Start at `summary.py`, the table of layers. `picture.py` draws the same rows, which `calls.py` folds.
`dumps.py` prints a stage.
"""
