"""One declarative rule per operator, in families. docs/architecture.md shows how to add one."""
