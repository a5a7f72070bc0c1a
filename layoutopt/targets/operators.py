"""Reads and writes a profile's table of operators."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx

from layoutopt.errors import UsageError
from layoutopt.rules import microsoft
from layoutopt.rules.registry import RULES
from layoutopt.rules.support import TERMS, Terms, type_names
from layoutopt.shapes.microsoft import SHAPES
from layoutopt.targets.names import known, once_each

_NOT_IN_EVERY_ONNX = ("Attention", "RotaryEmbedding", "Swish", "SimplifiedLayerNormalization")
_MICROSOFTS = [f"{microsoft.DOMAIN}.{name}" for name in SHAPES]
# ONNX's schemas give these only in prose.
_WORDS = {
    "approximate": "none tanh",
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize output_half_pixel",
    "direction": "forward reverse bidirectional LEFT RIGHT",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul max min sum mean",
    "Pad.mode": "constant reflect edge wrap",
    "RoiAlign.mode": "avg max",
    **dict.fromkeys(["DepthToSpace.mode", "SpaceToDepth.mode"], "DCR CRD"),
    **dict.fromkeys(["GridSample.mode", "Resize.mode", "Upsample.mode"], "nearest linear bilinear cubic bicubic"),
}


@cache
def standard_operators() -> set[str]:
    """The installed onnx may be older than the rules."""
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return names | {name for name in RULES if "." not in name}


def operator_entry(given: object, ways: Any) -> tuple[str, tuple[Terms, ...]]:
    """From true, false, a table of terms, or a list of such tables of which one must fit."""
    name = without_domain(str(given))
    if "." in name:  # any domain may have operators that we have never heard of
        name = next((other for other in (*RULES, *_MICROSOFTS) if other.lower() == name.lower()), name)
    else:
        name = known(name, [*standard_operators(), *_NOT_IN_EVERY_ONNX], "operator")
    if isinstance(ways, bool):
        return name, ({},) * ways
    ways = ways if isinstance(ways, list | tuple) else [ways]
    if not all(isinstance(terms, Mapping) for terms in ways):
        raise UsageError(f"the operator `{name}` must be true, false or a table such as {{ max_rank = 4 }}")
    return name, tuple(once_each((_term(name, *term) for term in terms.items()), "term") for terms in ways)


def without_domain(name: str) -> str:
    """If that is ONNX's own."""
    return re.sub(r"(?i)^(ai\.onnx|onnx)?(\.|::)(?=\w+$)", "", name)


def type_entry(name: object) -> str:
    return known({"float": "float32", "double": "float64"}.get(str(name).lower(), name), type_names().values(), "type")


def _term(operator: str, given: object, value: Any) -> tuple[str, Any]:
    attributes, inputs = _interface(operator)
    key = str(given) if "." in operator and given not in TERMS else known(given, [*TERMS, *attributes], "term")
    if (kind := TERMS.get(key, list)) is not list:
        if type(value) is not kind:
            raise UsageError(f"`{key}` of `{operator}` must be {'a whole number' if kind is int else 'true or false'}")
        return key, value
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not all(type(each) in (int, float, str) for each in values):
        raise UsageError(f"`{key}` of `{operator}` must be a list of numbers or strings, not {value!r}")
    if key in ("within", "factors") and (len(values) != 2 or str in map(type, values)):
        raise UsageError(f"`{key}` of `{operator}` must be two numbers, the least and the most, not {value!r}")
    if key in ("constant", "floats", "not_negative") and inputs:
        return key, [known(each, inputs, f"input of {operator}") for each in values]
    if key == "types":
        return key, list(map(type_entry, values))
    return key, [_attribute_value(operator, key, each) for each in values] if key in attributes else values


def _attribute_value(operator: str, key: str, value: float | str) -> float | str:
    if words := _WORDS.get(f"{operator}.{key}", _WORDS.get(key)):
        return known(value, words.split(), f"`{key}` of {operator}")
    is_text = all("STRING" in str(s.attributes[key].type) for s in _schemas()[operator] if key in s.attributes)
    if is_text != isinstance(value, str):
        raise UsageError(f"`{key}` of `{operator}` holds {'strings' if is_text else 'numbers'}, not {value!r}")
    return value


@cache
def _interface(operator: str) -> tuple[set[str], set[str]]:
    """The names of its attributes and of its inputs, at any opset."""
    schemas = _schemas().get(operator, [])
    return {name for s in schemas for name in s.attributes}, {formal.name for s in schemas for formal in s.inputs}


@cache
def _schemas() -> dict[str, list[onnx.defs.OpSchema]]:
    schemas: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        schemas.setdefault(schema.name, []).append(schema)
    return schemas
