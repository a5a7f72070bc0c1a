"""A target, and the profiles from which it is read."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeAlias

import tomli

from layoutopt import chips
from layoutopt.chips.finding import runtime_spelled
from layoutopt.errors import UsageError
from layoutopt.graph.dtypes import sample_bytes
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.rules.support import Support
from layoutopt.targets.costs import Costs, onnxruntime_rows
from layoutopt.targets.forms import FORMS, OPPOSITES
from layoutopt.targets.keys import KEYS, TOP_KEYS, checked
from layoutopt.targets.migration import migrated
from layoutopt.targets.names import known, once_each

FORMAT = 2
BUILT_IN = {name: Path(__file__).with_name(f"{name}.toml") for name in ("onnx", "nchw", "nhwc")} | chips.PROFILES


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a runtime wants. Start from a built-in or a profile: `Target.load("nhwc", max_rank=4)`.

    docs/targets.md explains the fields.
    """

    name: str = "custom"
    runtime: str = "a runtime of your own"
    chip: str = ""
    check_with: str = ""
    channels_last: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()
    last_axis: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    keep_float: frozenset[str] = frozenset()
    max_rank: int | None = None
    max_opset: int | None = None
    move_batch_axis: bool = True
    transpose_charge: int = 1024
    inline: bool = False
    own_wrappers: bool = False
    fixed_sizes: bool = False
    kernel_costs: bool = False
    optimise: bool = True
    operators: Mapping[str, Any] = field(default_factory=dict, hash=False)
    forms: Mapping[str, bool] = field(default_factory=dict, hash=False)
    sites: Mapping[str, bool] = field(default_factory=dict, hash=False)
    costs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    cycles: Mapping[str, float] = field(default_factory=dict, hash=False)
    bits: Mapping[str, int] = field(default_factory=dict, hash=False)
    base: str = field(default="onnx", compare=False)
    """The built-in that it started from, of which a saved profile holds only the differences."""

    def __post_init__(self) -> None:
        for key in KEYS:
            object.__setattr__(self, key, checked(key, getattr(self, key)))

    @staticmethod
    def load(profile: TargetLike, /, **changes: Any) -> Target:
        """A built-in target by NAME or NAME:CHIP, or a TOML profile by path, with some settings changed."""
        if isinstance(profile, Target):
            target = profile
        elif isinstance(profile, str) and profile.lower() in BUILT_IN:
            target = _built_in(profile.lower())
        elif isinstance(profile, str) and profile.partition(":")[0].lower() in chips.PROFILES:
            target = _for_a_chip(profile)
        elif isinstance(profile, str | os.PathLike):
            target = _from_file(Path(profile))
        else:
            raise UsageError(f"a target is a name, a path or a Target, not {profile!r}")
        return _changed(target, changes) if changes else target

    def uses(self, form: str, key: str | None = None) -> bool:
        """Whether the form is on. A site's `key`, which starts with its form's name, outranks that switch."""
        is_on = self.sites.get(key or "", self.forms.get(form, FORMS[form].default))
        return self.optimise and is_on and not (form in OPPOSITES and self.uses(OPPOSITES[form]))

    @property
    def folds_constants(self) -> bool:
        return self.uses("tidy")

    def folding_constants(self) -> Target:
        return Target.load(self, forms={"tidy": True})

    def support(self, opset: int) -> Support:
        return Support(opset, self.operators, self.forbidden, self.types, self.max_rank, self.max_opset)

    @property
    def has_cost(self) -> bool:
        return chips.part(self.chip, "cost") is not None

    def cost(self, nodes: Iterable[Node], results: Iterable[Value] = ()) -> float:
        """What the chip should spend on these nodes and on handing out `results`. Without one, the bytes written."""
        if model := chips.part(self.chip, "cost"):
            return float(model.cycles(nodes, self.cycles, results))
        return sum(sample_bytes(v) for node in nodes if not node.is_a(*RESHAPES) for v in node.outputs if v)

    @property
    def kind(self) -> str:
        return "channels-last" if self.channels_last else "channels-first"

    @property
    def has_own_costs(self) -> bool:
        return self.costs != _built_in(self.base).costs

    @cached_property
    def all_costs(self) -> Costs:
        return Costs({**(onnxruntime_rows() if self.kernel_costs else {}), **self.costs})

    def to_profile(self) -> str:
        """The base and the differences, so that the profile gains from what is later learned about the chip."""
        base = Target.load(self.base)
        settings: dict[str, Any] = {"format": FORMAT, "base": self.base, "name": self.name}
        tables = {"": settings}
        for key, kind in KEYS.items():
            ours, theirs = getattr(self, key), getattr(base, key)
            if key == "forms":
                ours = {name: FORMS[name].default for name in theirs} | ours
            if key == "operators" and not ours.keys() >= theirs.keys():  # a list replaces the base's table
                settings[key] = tuple(name if ways == ({},) else {name: ways} for name, ways in ours.items())
            elif kind is dict:
                tables[f"\n[{key}]\n"] = {name: value for name, value in ours.items() if value != theirs.get(name)}
            elif ours != theirs:
                settings[key] = False if ours is None else ours
        return "".join(
            title + "".join(f"{_as_key(key)} = {_as_toml(value)}\n" for key, value in table.items())
            for title, table in tables.items()
            if table
        )


TargetLike: TypeAlias = Target | str | os.PathLike[str]
UNCHANGED = Target(name="unchanged", runtime="any runtime", optimise=False)
"""Changes nothing but the interface."""


def _as_key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _as_toml(name)


def _as_toml(value: Any) -> str:
    """JSON's strings, numbers, booleans and lists are TOML's too."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_key(key)} = {_as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    text = json.dumps(sorted(value) if isinstance(value, frozenset) else value, ensure_ascii=False)
    return text.replace("\x7f", "\\u007f")


def _changed(target: Target, changes: Mapping[str, Any]) -> Target:
    """Tables are merged, and anything else is replaced."""
    given = once_each(((known(name, KEYS, "key"), value) for name, value in changes.items()), "key")
    new = {key: checked(key, value) for key, value in given.items()}
    new |= {key: {**getattr(target, key), **new[key]} for key, table in given.items() if isinstance(table, Mapping)}
    return replace(target, **new)


@cache
def _built_in(name: str) -> Target:
    return replace(_from_profile(tomli.loads(BUILT_IN[name].read_text("utf-8")), name, None), base=name)


def _for_a_chip(spelling: str) -> Target:
    name, _, chip = spelling.partition(":")
    target = _built_in(name.lower())
    runtime = runtime_spelled(f"{target.check_with.partition(':')[0]}:{chip}")
    return replace(target, check_with=runtime.name)


def _from_file(path: Path) -> Target:
    if not os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises for a name that is too long
        raise UsageError(f"unknown target `{path}`; choose {', '.join(BUILT_IN)}, or give the path of a TOML profile")
    try:
        return _from_profile(tomli.loads(path.read_text("utf-8-sig")), path.stem, "onnx")
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the profile {path} as UTF-8 TOML: {error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_profile(profile: dict[str, Any], name: str, default_base: str | None) -> Target:
    version = next((value for key, value in profile.items() if key.lower() == "format"), None)
    if type(version) is int and version > FORMAT:
        raise UsageError(f"`format` is {version}, and this layoutopt reads {FORMAT}; upgrade layoutopt")
    if version == 1:  # The cost now decides on every form, so a list of those that it decides on means nothing.
        profile = {key: value for key, value in profile.items() if key.lower() != "priced"}
    settings = once_each(((known(key, TOP_KEYS, "key"), value) for key, value in profile.items()), "key")
    if isinstance(settings.pop("format", None), str):
        raise UsageError(f"`format` is a number: write `format = {FORMAT}`, without the quotes")
    if type(version) is not int or version < 1:
        raise UsageError(f"a profile needs the line `format = {FORMAT}`, above its first [table]")
    if version == 1 and default_base:
        settings = migrated(settings, {**vars(_built_in(default_base)), "operators": []})
    base = settings.pop("base", default_base)
    if base is not None and str(base).lower() not in BUILT_IN:
        raise UsageError(f"`base` is {base!r}; choose {', '.join(BUILT_IN)}")
    return _changed(_built_in(base.lower()) if base else Target(), {"name": name, **settings})
