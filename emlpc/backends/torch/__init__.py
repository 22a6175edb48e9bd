"""The PyTorch target. Start at `target.py`."""
