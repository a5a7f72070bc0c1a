"""Dissolves the Transposes, gives each node its candidate layouts, and chooses among them."""
