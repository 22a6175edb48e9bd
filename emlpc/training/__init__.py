"""Data, scalers and the training loop."""
