"""The keys of a profile, and what each may hold."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from layoutopt import chips
from layoutopt.domains import channels_last
from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES
from layoutopt.targets.costs import onnxruntime_rows, row_of
from layoutopt.targets.forms import FORMS, SWITCHES
from layoutopt.targets.names import known, once_each
from layoutopt.targets.operators import operator_entry, standard_operators, type_entry, without_domain

KEYS: dict[str, type] = {
    **dict.fromkeys(["name", "runtime", "chip", "check_with"], str),
    **dict.fromkeys(["channels_last", "forbidden", "last_axis", "types", "keep_float"], frozenset),
    **dict.fromkeys(["max_rank", "max_opset", "transpose_charge"], int),
    **dict.fromkeys(["move_batch_axis", "inline", "own_wrappers", "fixed_sizes", "kernel_costs", "optimise"], bool),
    **dict.fromkeys(["operators", "forms", "sites", "costs", "cycles", "bits"], dict),
}
TOP_KEYS = ("format", "base", *KEYS)
_TYPE_NAMES = {
    str: "a string",
    frozenset: "a list of names",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
}
_RANGES = {"max_rank": range(1, 65), "max_opset": range(7, 1000), "transpose_charge": range(2**32)}
_HIGHEST_COST = 1e6
_SHAPE = re.compile(r"([1-9][0-9]*|0|\?)(x([1-9][0-9]*|0|\?))*")


def checked(key: str, value: Any) -> Any:
    """The value in its one spelling."""
    kind = KEYS[key]
    if kind is frozenset and isinstance(value, list | tuple | set | frozenset) and all(type(v) is str for v in value):
        return frozenset(_member(key, name) for name in sorted(value))
    if key == "operators" and isinstance(value, list | tuple):
        tables = [each if isinstance(each, Mapping) else {str(each): True} for each in value]
        value = dict(operator_entry(*entry) for table in tables for entry in table.items())
    if kind is dict and isinstance(value, Mapping):
        return dict(sorted(once_each((_entry(key, *entry) for entry in value.items()), f"[{key}] entry").items()))
    if key in ("max_rank", "max_opset") and (value is None or value is False):
        return None
    if kind is frozenset or type(value) is not kind:
        raise UsageError(f"`{key}` must be {_TYPE_NAMES[kind]}, not {value!r}")
    if key in _RANGES and value not in _RANGES[key]:
        raise UsageError(f"`{key}` must be from {_RANGES[key][0]} to {_RANGES[key][-1]}, not {value}")
    return known(value, chips.NAMES, "chip") if key == "chip" and value else value


def _entry(table: str, name: object, value: Any) -> tuple[str, Any]:
    """Names the cause where TOML reads a line otherwise than people do."""
    if str(name).lower() in TOP_KEYS:
        raise UsageError(f"`{name}` stands below [{table}], and so belongs to it; move it above the first [table]")
    try:
        return _ENTRIES[table](name, value)
    except UsageError:
        parts = [str(name)]
        while isinstance(value, Mapping) and value and not (table == "operators" and parts[-1][:1].isupper()):
            part, value = next(iter(value.items()))
            parts.append(str(part))
        if len(parts) > 1 and (table == "cycles" or parts[-1][:1].isupper()):
            raise UsageError(f'a name with dots needs quotes in [{table}]: write "{".".join(parts)}"') from None
        raise


def _member(key: str, name: str) -> str:
    if key == "keep_float":
        return name
    if key == "types":
        return type_entry(name)
    if key == "channels_last":
        return known(name, channels_last.OPERATORS, "channels-last operator")
    name = without_domain(name)
    return name if name in RULES and "." not in name else known(name, standard_operators(), f"`{key}` operator")


def _switch(name: object, value: object) -> tuple[str, bool]:
    name = known(name, SWITCHES, "form")
    if type(value) is not bool:
        raise UsageError(f"the form `{name}` must be true or false, not {value!r}")
    return name, value


def _site(name: object, value: object) -> tuple[str, bool]:
    form, *words = str(name).lower().split() or [""]
    if not words:
        raise UsageError(f"the site `{name}` must be a form, a space and its shapes; [forms] switches a whole form")
    form, is_on = _switch(form, value)
    if wrong := [word for word in words if not _SHAPE.fullmatch(word)]:
        raise UsageError(f"`{wrong[0]}` in the site `{name}` is no shape; write one as 1x32x8, with ? for a free size")
    return " ".join([form, *words]), is_on


def _cost(name: object, value: object) -> tuple[str, tuple[float, ...]]:
    name = known(name, [*onnxruntime_rows(), *FORMS], "cost")
    row, count = row_of(value), len(row_of(onnxruntime_rows().get(name)))
    least = -_HIGHEST_COST if name in FORMS else 0
    if len(row) != count or not all(type(n) in (int, float) and least <= n <= _HIGHEST_COST for n in row):
        numbers = "a number" if count == 1 else f"{count} numbers"
        raise UsageError(
            f"the cost `{name}` must be {numbers} from {least:,.0f} to {_HIGHEST_COST:,.0f}, not {value!r}"
        )
    return name, row


def _weight(name: object, value: object) -> tuple[str, float]:
    name = known(name, [weight for cost in chips.parts("cost") for weight in cost.WEIGHTS], "weight of cycles")
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= _HIGHEST_COST:
        raise UsageError(f"the weight `{name}` must be a number from 0 to {_HIGHEST_COST:,.0f}, not {value!r}")
    return name, value


def _bits(name: object, value: object) -> tuple[str, object]:
    if type(value) is not int or value not in (8, 16, 32):
        raise UsageError(f"the bits of `{name}` must be 8, 16, or 32 for float, not {value!r}")
    return str(name), value


_ENTRIES: dict[str, Callable[[object, Any], tuple[str, Any]]] = {
    "operators": operator_entry,
    "forms": _switch,
    "sites": _site,
    "costs": _cost,
    "cycles": _weight,
    "bits": _bits,
}
