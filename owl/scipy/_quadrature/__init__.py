"""Integrals of functions. SciPy finds the value, and Leibniz's rule the derivatives."""
