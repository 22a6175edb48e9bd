"""Scalers: the changes of unit and origin between a model's data and its network."""

from emlpc.ir.blocks import Scaler

__all__ = ["Scaler"]
