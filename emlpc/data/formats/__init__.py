"""The formats of data files: each reader turns one into chunks of raw columns."""
