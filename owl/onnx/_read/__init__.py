"""Importing, which makes owl's primitives of ONNX's operators."""
