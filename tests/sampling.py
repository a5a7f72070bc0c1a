"""Exhaustive tests run a fixed sample of their cases, and all of them with `pytest --exhaustive`."""

import zlib

is_on = False
"""conftest.py sets it, so a script that borrows a test's cases gets them all."""


def is_drawn(name, one_in):
    """By the name alone, so that a new case does not change which of the others run."""
    return not is_on or zlib.crc32(name.encode()) % one_in == 0


def scaled(count, one_in):
    """So many of all cases are about this many of the sample."""
    return count // one_in if is_on else count
