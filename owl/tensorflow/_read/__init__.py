"""Importing, which makes owl's primitives of TensorFlow's operations."""
