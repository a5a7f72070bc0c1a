"""Groups of nodes that the solver sees as one, one to a file."""
