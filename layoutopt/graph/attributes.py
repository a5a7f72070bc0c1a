"""A node's attributes, decoded once and never edited."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import onnx


class Attributes:
    """Equal attributes are often one object, shared by many nodes. Subgraphs are not among them."""

    def __init__(self, protos: Iterable[onnx.AttributeProto] = ()) -> None:
        self.protos = tuple(protos)

    @cached_property
    def key(self) -> tuple[bytes, ...]:
        return tuple(proto.SerializeToString() for proto in self.protos)

    @cached_property
    def values(self) -> dict[str, Any]:
        return {proto.name: _decode(proto) for proto in self.protos}

    def get(self, name: str, default: Any = None) -> Any:
        value = self.values.get(name)
        return default if value is None else value

    def replace(self, **changes: Any) -> Attributes:
        if all(self.get(name) == value for name, value in changes.items()):
            return self
        protos = {proto.name: proto for proto in self.protos}
        return Attributes((protos | {name: _encode(name, value) for name, value in changes.items()}).values())


NO_ATTRIBUTES = Attributes()


def _decode(proto: onnx.AttributeProto) -> Any:
    if proto.ref_attr_name:
        return None
    value = onnx.helper.get_attribute_value(proto)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _encode(name: str, value: Any) -> onnx.AttributeProto:
    empty = isinstance(value, list | tuple) and not value
    return onnx.helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if empty else None)
