"""What the runtime wants. Targets are data: the built-in ones are the TOML files in this folder."""
