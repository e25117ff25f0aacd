"""Kernels of elementwise functions, reductions, products and rearrangements."""
