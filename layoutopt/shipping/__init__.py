"""From an optimised model to the files that an app loads."""
