"""Exporting, which makes ONNX's operators of owl's primitives."""
