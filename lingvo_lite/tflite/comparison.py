"""Keeps a released import path working. These classes are defined in `report/`."""

from lingvo_lite.report.comparison import Comparison, LayerError

__all__ = ["Comparison", "LayerError"]
