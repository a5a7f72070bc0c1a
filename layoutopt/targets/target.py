"""A target, and the profiles from which it is read."""

from __future__ import annotations

import difflib
import os
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from layoutopt.errors import UsageError
from layoutopt.targets.channels_last import SPATIAL_OPERATORS

FORMAT = 1
BUILT_IN = ("onnx", "nchw", "nhwc", "qnn")
_KEYS: dict[str, type] = {
    "name": str,
    "runtime": str,
    "channels_last": frozenset,
    "forbidden": frozenset,
    "last_axis": frozenset,
    "max_rank": int,
    "move_batch_axis": bool,
    "transpose_charge": int,
    "inline": bool,
    "kernel_costs": bool,
}
_TYPE_NAMES = {str: "a string", frozenset: "a list of operator names", int: "a whole number", bool: "true or false"}
_RANGES = {"max_rank": range(1, 65), "transpose_charge": range(2**32)}


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a runtime wants. Start from a built-in or a profile: `Target.load("nhwc", max_rank=4)`.

    docs/targets.md explains the fields.
    """

    name: str = "custom"
    runtime: str = "a runtime of your own"
    channels_last: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()
    last_axis: frozenset[str] = frozenset()
    max_rank: int | None = None
    move_batch_axis: bool = True
    transpose_charge: int = 1024
    inline: bool = False
    kernel_costs: bool = False

    def __post_init__(self) -> None:
        for key in _KEYS:
            object.__setattr__(self, key, _checked(key, getattr(self, key)))

    @staticmethod
    def load(profile: TargetLike, /, **changes: Any) -> Target:
        """A built-in target by name, or a TOML profile by path, with some settings changed."""
        if isinstance(profile, Target):
            target = profile
        elif isinstance(profile, str) and profile in BUILT_IN:
            target = _built_in(profile)
        elif isinstance(profile, str | os.PathLike):
            target = _from_file(Path(profile))
        else:
            raise UsageError(f"a target is a name, a path or a Target, not {profile!r}")
        _refuse_unknown(changes, _KEYS, "key")
        return replace(target, **changes) if changes else target


TargetLike: TypeAlias = Target | str | os.PathLike[str]


@cache
def _built_in(name: str) -> Target:
    return _from_profile(tomllib.loads(resources.files(__package__).joinpath(f"{name}.toml").read_text()), name, None)


def _from_file(path: Path) -> Target:
    if not os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises for a name that is too long
        raise UsageError(f"unknown target `{path}`; choose {', '.join(BUILT_IN)}, or give the path of a TOML profile")
    try:
        return _from_profile(tomllib.loads(path.read_text("utf-8-sig")), path.stem, "onnx")
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the profile {path} as UTF-8 TOML: {error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_profile(profile: dict[str, Any], name: str, default_base: str | None) -> Target:
    version = profile.get("format")
    if type(version) is int and version > FORMAT:
        raise UsageError(f"`format` is {version}, and this layoutopt reads {FORMAT}; upgrade layoutopt")
    _refuse_unknown(profile, ["format", "base", *_KEYS], "key")
    if type(profile.pop("format", None)) is not int or version != FORMAT:
        raise UsageError(f"a profile needs the line `format = {FORMAT}`")
    base = profile.pop("base", default_base)
    if base is not None and base not in BUILT_IN:
        raise UsageError(f"`base` is {base!r}; choose {', '.join(BUILT_IN)}")
    return replace(_built_in(base) if base else Target(), **{"name": name, **profile})


def _checked(key: str, value: Any) -> Any:
    kind = _KEYS[key]
    if (
        kind is frozenset
        and isinstance(value, list | tuple | set | frozenset)
        and all(isinstance(v, str) for v in value)
    ):
        if key == "channels_last":
            _refuse_unknown(value, SPATIAL_OPERATORS, "channels-last operator")
        elif not all(map(onnx.defs.has, value)):
            _refuse_unknown(value, _standard_operators(), f"`{key}` operator")
        return frozenset(value)
    if key == "max_rank" and value is None:
        return None
    if kind is frozenset or type(value) is not kind:
        raise UsageError(f"`{key}` must be {_TYPE_NAMES[kind]}, not {value!r}")
    if key in _RANGES and value not in _RANGES[key]:
        raise UsageError(f"`{key}` must be from {_RANGES[key][0]} to {_RANGES[key][-1]}, not {value}")
    return value


def _standard_operators() -> set[str]:
    return {schema.name for schema in onnx.defs.get_all_schemas()}


def _refuse_unknown(names: Iterable[str], valid: Collection[str], what: str) -> None:
    for name in sorted(set(names).difference(valid)):
        (nearest,) = difflib.get_close_matches(name, list(valid), n=1, cutoff=0)
        raise UsageError(f"unknown {what} `{name}`; did you mean `{nearest}`?")
