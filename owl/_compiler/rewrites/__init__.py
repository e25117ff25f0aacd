"""Rewrites of a subgraph, before it is lowered."""
