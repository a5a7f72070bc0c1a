"""The keys of a profile, and what each may hold. Names count in any letter case."""

import difflib
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import onnx

from layoutopt.domains import channels_last
from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES
from layoutopt.targets.costs import onnxruntime_rows, row_of
from layoutopt.targets.forms import FAMILIES, SWITCHES

KEYS: dict[str, type] = {
    **dict.fromkeys(["name", "runtime"], str),
    **dict.fromkeys(["channels_last", "forbidden", "last_axis"], frozenset),
    **dict.fromkeys(["max_rank", "transpose_charge"], int),
    **dict.fromkeys(["move_batch_axis", "inline", "kernel_costs", "optimise"], bool),
    **dict.fromkeys(["forms", "sites", "costs"], dict),
}
_TYPE_NAMES = {
    str: "a string",
    frozenset: "a list of operator names",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
}
_RANGES = {"max_rank": range(1, 65), "transpose_charge": range(2**32)}
_HIGHEST_COST = 1e6


def checked(key: str, value: Any) -> Any:
    """The value in its one spelling."""
    kind = KEYS[key]
    if kind is frozenset and isinstance(value, list | tuple | set | frozenset) and all(type(v) is str for v in value):
        return frozenset(_operator(key, name) for name in sorted(value))
    if kind is dict and isinstance(value, Mapping):
        return dict(sorted(_ENTRIES[key](*entry) for entry in value.items()))
    if key == "max_rank" and value is None:
        return None
    if kind is frozenset or type(value) is not kind:
        raise UsageError(f"`{key}` must be {_TYPE_NAMES[kind]}, not {value!r}")
    if key in _RANGES and value not in _RANGES[key]:
        raise UsageError(f"`{key}` must be from {_RANGES[key][0]} to {_RANGES[key][-1]}, not {value}")
    return value


def known(name: object, valid: Collection[str], what: str) -> str:
    """The valid name that is meant."""
    by_lower = {other.lower(): other for other in valid}
    if (lower := str(name).lower()) in by_lower:
        return by_lower[lower]
    (nearest,) = difflib.get_close_matches(lower, by_lower, n=1, cutoff=0)
    raise UsageError(f"unknown {what} `{name}`; did you mean `{by_lower[nearest]}`?")


def _operator(key: str, name: str) -> str:
    if key == "channels_last":
        return known(name, channels_last.OPERATORS, "channels-last operator")
    return name if name in RULES and "." not in name else known(name, _standard_operators(), f"`{key}` operator")


@cache
def _standard_operators() -> set[str]:
    """The installed onnx may be older than the rules."""
    return {schema.name for schema in onnx.defs.get_all_schemas()} | {name for name in RULES if "." not in name}


def _switch(name: object, value: object) -> tuple[str, bool]:
    name = known(name, SWITCHES, "form")
    if type(value) is not bool:
        raise UsageError(f"the form `{name}` must be true or false, not {value!r}")
    return name, value


def _site(name: object, value: object) -> tuple[str, bool]:
    family, *words = str(name).split() or [""]
    if not words:
        raise UsageError(f"the site `{name}` must be a family, a space and its shapes; [forms] switches a whole family")
    family, is_on = _switch(family, value)
    return " ".join([family, *words]), is_on


def _cost(name: object, value: object) -> tuple[str, tuple[float, ...]]:
    name = known(name, [*onnxruntime_rows(), *FAMILIES], "cost")
    row, count = row_of(value), len(row_of(onnxruntime_rows().get(name)))
    least = -_HIGHEST_COST if name in FAMILIES else 0
    if len(row) != count or not all(type(n) in (int, float) and least <= n <= _HIGHEST_COST for n in row):
        numbers = "a number" if count == 1 else f"{count} numbers"
        raise UsageError(
            f"the cost `{name}` must be {numbers} from {least:,.0f} to {_HIGHEST_COST:,.0f}, not {value!r}"
        )
    return name, row


_ENTRIES: dict[str, Callable[[object, Any], tuple[str, Any]]] = {"forms": _switch, "sites": _site, "costs": _cost}
