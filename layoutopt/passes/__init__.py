"""The steps that `pipeline.py` lists. Each takes the work in hand, and says whether it changed the graph."""
