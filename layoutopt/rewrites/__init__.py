"""Exact rewrites that need no choice of layout. Each is found by itself, and applied by `engine/`."""
