"""A target's costs: named rows of numbers, in the time that a plain Transpose takes for one element."""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

import tomli


class Costs:
    """A row that is missing costs nothing, so a target without any weighs bytes alone."""

    def __init__(self, rows: Mapping[str, Any]) -> None:
        self._rows = {name: row_of(value) for name, value in rows.items()}

    def row(self, name: str) -> tuple[float, ...]:
        return self._rows.get(name, ())

    def number(self, name: str, default: float = 0) -> float:
        return (self.row(name) or (default,))[0]


def row_of(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@cache
def onnxruntime_rows() -> dict[str, Any]:
    return tomli.loads(resources.files(__package__).joinpath("onnxruntime_costs.toml").read_text())
