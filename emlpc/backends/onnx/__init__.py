"""The ONNX target. Start at `target.py`."""
