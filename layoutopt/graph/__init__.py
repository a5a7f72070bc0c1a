"""The model in memory: nodes and values in nested scopes, and the way to and from a ModelProto."""
