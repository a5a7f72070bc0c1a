"""Reads and writes a profile's table of operators."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx

from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES
from layoutopt.rules.support import TERMS, Terms, type_names
from layoutopt.targets.names import known

_NOT_IN_EVERY_ONNX = ("Attention", "RotaryEmbedding", "Swish", "SimplifiedLayerNormalization")


@cache
def standard_operators() -> set[str]:
    """The installed onnx may be older than the rules."""
    names = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    return names | {name for name in RULES if "." not in name}


def operator_entry(given: object, ways: Any) -> tuple[str, tuple[Terms, ...]]:
    """From true, false, a table of terms, or a list of such tables of which one must fit."""
    name = (
        str(given)
        if "." in str(given) or given in _NOT_IN_EVERY_ONNX
        else known(given, standard_operators(), "operator")
    )
    if isinstance(ways, bool):
        return name, ({},) * ways
    ways = ways if isinstance(ways, list | tuple) else [ways]
    if not all(isinstance(terms, Mapping) for terms in ways):
        raise UsageError(f"the operator `{name}` must be true, false or a table such as {{ max_rank = 4 }}")
    return name, tuple(dict(_term(name, *term) for term in terms.items()) for terms in ways)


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
    if key in ("constant", "floats") and inputs:
        return key, [known(each, inputs, f"input of {operator}") for each in values]
    return key, list(map(type_entry, values)) if key == "types" else values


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
