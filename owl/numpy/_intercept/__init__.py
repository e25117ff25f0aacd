"""How NumPy's calls reach owl: its protocols, an array's methods, and the drop-in modules."""
