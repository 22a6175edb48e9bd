"""Lowering for PyTorch and ONNX Runtime, which run one op at a time.

Their loops run along a tensor's last axis, and one that is 3 long costs ten times as much for each number as
one that is 300 long. So the order of the axes matters more than the arithmetic.

`prices.py`     what each op costs
`choices.py`    the passes of these targets: each tries its options, and keeps the cheapest
`rows_last.py`  moving the rows to the last axis, for those tensors of a model with sets that are narrow
"""
