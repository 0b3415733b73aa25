"""Keeps a released import path working. `Report` is defined in `report/`."""

from lingvo_lite.report.export import Report

__all__ = ["Report"]
