"""The levels of forward mode, reverse mode and batching."""
