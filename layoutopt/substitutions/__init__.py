"""Exact rewrites that need no choice of layout, one to a file. A target switches them on by their family."""
