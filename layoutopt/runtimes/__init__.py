"""The one place that runs a model. A runtime's package is imported on first use, because that takes long."""
