"""Names in a profile count in any letter case."""

import difflib
from collections.abc import Iterable

from layoutopt.errors import UsageError


def known(name: object, valid: Iterable[str], what: str) -> str:
    """The valid name that is meant."""
    by_lower = {other.lower(): other for other in valid}
    if (lower := str(name).lower()) in by_lower:
        return by_lower[lower]
    (nearest,) = difflib.get_close_matches(lower, by_lower, n=1, cutoff=0)
    raise UsageError(f"unknown {what} `{name}`; did you mean `{by_lower[nearest]}`?")
