"""From a subgraph to a program for the executor: rewriting, lowering and planning."""
