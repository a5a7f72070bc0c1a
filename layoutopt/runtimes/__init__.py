"""The one place that runs a model. A runtime's package is imported on first use, because that takes long.

`reference` says what a model computes. Those in `kinds/` say what it costs, and always run in a child process.
"""
