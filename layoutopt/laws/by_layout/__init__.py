"""Laws whose forms depend on the layout, one to a file. The solver chooses among them."""
