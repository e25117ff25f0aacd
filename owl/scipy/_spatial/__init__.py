"""Distances and rotations.

The modules here import SciPy, so they load with the drop-in ``owl.scipy.spatial``.
"""
