"""The layers, and the scope that gives them their weights."""
