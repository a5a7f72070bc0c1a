"""Finds sizes and values on which a model runs."""
