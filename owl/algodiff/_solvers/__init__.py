"""What solvers share: the user's function as a subgraph, and derivatives of exact solutions."""
