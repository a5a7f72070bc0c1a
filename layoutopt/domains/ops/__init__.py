"""The domain `layoutopt.ops`. The module `layoutopt.ops` is its public face."""
