"""The ONNX target. Start at `printer.py`."""
