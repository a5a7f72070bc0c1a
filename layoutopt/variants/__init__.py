"""Other ways to write a node, one to a file. They compete on cost, and nothing else names them."""
