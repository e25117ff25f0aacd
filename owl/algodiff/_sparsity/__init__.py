"""Sparse derivatives: find a pattern, colour it, and sweep once for each colour."""
