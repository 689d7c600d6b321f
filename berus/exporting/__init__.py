"""Writes trained policies as ONNX models or SavedModels, which run without berus."""

from berus.exporting.command import export

__all__ = ["export"]
