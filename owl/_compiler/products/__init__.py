"""Rearranging the matrix products of loops and of thin layers, by rows of a batch."""
