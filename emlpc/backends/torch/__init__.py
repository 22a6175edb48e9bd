"""The PyTorch target. Start at `printer.py`."""
