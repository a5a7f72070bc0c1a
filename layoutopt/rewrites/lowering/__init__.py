"""Rewrites that replace what a target refuses."""
