"""Names in a profile count in any letter case."""

import difflib
from collections.abc import Iterable
from typing import Any

from layoutopt.errors import UsageError


def known(name: object, valid: Iterable[str], what: str) -> str:
    """The valid name that is meant."""
    by_lower = {other.lower(): other for other in valid}
    if (lower := str(name).lower()) in by_lower:
        return by_lower[lower]
    (nearest,) = difflib.get_close_matches(lower, by_lower, n=1, cutoff=0)
    raise UsageError(f"unknown {what} `{name}`; did you mean `{by_lower[nearest]}`?")


def once_each(entries: Iterable[tuple[str, Any]], what: str) -> dict[str, Any]:
    """Two spellings of one name would otherwise leave it to chance which counts."""
    table = {}
    for name, value in entries:
        if name in table:
            raise UsageError(f"the {what} `{name}` is given twice, in different spellings; keep one")
        table[name] = value
    return table
