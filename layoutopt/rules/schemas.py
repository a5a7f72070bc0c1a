"""What ONNX says of an operator. Nothing else asks it for one."""

from functools import cache
from typing import Any

import onnx

from layoutopt.graph.attributes import Attributes


@cache
def schema_of(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # a damaged name comes as bytes
        return None


@cache
def defaults_of(schema: onnx.defs.OpSchema) -> dict[str, Any]:
    """Of the attributes that have one."""
    return Attributes(each.default_value for each in schema.attributes.values() if each.default_value.name).values
