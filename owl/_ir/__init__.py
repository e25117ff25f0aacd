"""Graphs as plain data: vertices, and subgraphs that list them in running order."""
