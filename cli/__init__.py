"""The `layoutopt` command: a thin layer over the public API, which it imports late so that `--help` is instant."""
