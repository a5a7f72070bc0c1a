"""The one place that runs a model. A runtime's package is imported on first use, because that takes long.

`reference` runs in this process and says what a model computes. All others say what it costs, and run in a child.
"""
