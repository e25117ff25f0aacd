"""Loops and branches that hold their steps as subgraphs. `owl._ir.loops` explains the terms."""
