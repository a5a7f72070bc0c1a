"""One file to a runtime that belongs to no chip. `chips/finding.py` finds it by itself."""
