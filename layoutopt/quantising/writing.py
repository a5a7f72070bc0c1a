"""Writes the QuantizeLinear and DequantizeLinear nodes around the float model's own."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from layoutopt.graph.model import Node, Value
from layoutopt.quantising.calibrated import Calibrated, Rounded
from layoutopt.quantising.roles import NORMS
from layoutopt.quantising.statistics import Grid

FLOAT = 32
Part: TypeAlias = Value | Node
"""What has a width: a tensor, or a layer for its weight."""
Widths: TypeAlias = Mapping[Part, int]
_FIRST_OPSET_WITH_ALL_WIDTHS = 21
_REQUANTISED = ("Conv", "ConvTranspose", "Gemm")
"""onnxruntime quantises the weight of one that stands right between a DequantizeLinear and a QuantizeLinear."""


def levels_of(model: Calibrated, widths: Widths) -> dict[Node, int]:
    """The bits of each node's activations: the most that one of its tensors asks for.

    A move has those of its readers, so that a change of width comes before it, and Transposes still cancel.
    """
    roles, levels = model.roles, dict.fromkeys(model.roles.nodes, FLOAT)
    for node in roles.slots:
        levels[node] = max(widths.get(node, 0), *(widths[root] for root in roles.tensors(node)))
    levels |= {bound: levels[node] for node, bound in roles.bounds.items()}
    for node in reversed(roles.slots):
        if roles.is_a_move(node):
            readers = {
                levels.get(each, FLOAT) if each else FLOAT
                for v in node.outputs
                if v
                for each in roles.index.data_readers(v)
            }
            maker = roles.root(node.operand()).producer
            source = max(levels[node], levels[maker] if maker and not maker.is_a("Constant") else 0)
            levels[node] = max(source if level == FLOAT else level for level in readers or {FLOAT})
    return levels


class _Writer:
    def __init__(self, model: Calibrated) -> None:
        self.model, self.roles, self.store = model, model.roles, model.store
        self.nodes: list[onnx.NodeProto] = []
        self._domain = "" if self.store.opset >= _FIRST_OPSET_WITH_ALL_WIDTHS else "com.microsoft"

    def add(self, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        domain = self._domain if op_type.endswith("Linear") else ""
        self.nodes.append(
            helper.make_node(op_type, inputs, [output], f"{output}/{op_type}", None, domain, **attributes)
        )
        return output

    def copy(self, node: Node) -> onnx.NodeProto:
        (proto := onnx.NodeProto()).CopyFrom(self.store.protos[node])
        return proto

    def constant(self, name: str, make: Any) -> str:
        return name if name in self.store else self.store.put(name, np.asarray(make()))

    def parameters(self, value: Value, grid: Grid) -> list[str]:
        name = f"{self.roles.root(value).name}_{grid.dtype}"
        scale = self.constant(f"{name}_scale", lambda: np.float32(grid.scale))
        return [scale, self.constant(f"{name}_zero", lambda: np.array(grid.zero, grid.dtype))]

    def rounded(self, value: Value, source: str, bits: int, result: str = "") -> str:
        """`source` holds the value in some other width."""
        return self._on_grid(value, source, self.model.grid(value, bits), value.name, result)

    def factor(self, product: Node, source: str, bits: int) -> str:
        value = product.operand(1)
        grid = self.model.grid(value, bits) if bits == 8 else self.model.signed_grid(value)
        return self._on_grid(value, source, grid, f"{product.result.name}_factor")

    def _on_grid(self, value: Value, source: str, grid: Grid, name: str, result: str = "") -> str:
        parameters, codes = self.parameters(value, grid), f"{name}_{grid.dtype}"
        if value.is_constant:
            self.constant(codes, lambda: grid.codes(self.store.array(value)))
        else:
            self.add("QuantizeLinear", [source, *parameters], codes)
        return self.add("DequantizeLinear", [codes, *parameters], result or f"{codes}_real")

    def weight(self, node: Node, weight: Rounded) -> str:
        codes, axis = weight.name, self.roles.layers[node].axis
        scales = self.constant(f"{codes}_scale", lambda: weight.scales)
        zeros = self.constant(f"{codes}_zero", lambda: np.full(weight.scales.shape, weight.zero))
        if node in self.roles.tied.values():
            shape = self.constant(f"{codes}_shape", lambda: np.array(node.operand(1).shape, np.int64))
            codes = self.add("Reshape", [codes, shape], f"{codes}_as_kernel")
        return self.add("DequantizeLinear", [codes, scales, zeros], f"{weight.name}_real", axis=axis)


def simulated(model: Calibrated, widths: Widths, parts: Collection[Part]) -> onnx.ModelProto:
    """The float model, in which only these parts are rounded."""
    writer, names = _Writer(model), dict[str, str]()
    for part in parts:
        if isinstance(part, Value) and (part.is_constant or not part.producer):
            names[part.name] = writer.rounded(part, part.name, widths[part])
    for node in model.store.protos:
        proto = writer.copy(node)
        proto.input[:] = [names.get(name, name) for name in proto.input]
        if node in parts and node not in model.roles.layers:
            proto.input[1] = writer.factor(node, proto.input[1], widths[node])
        elif node in parts:
            proto.input[1] = writer.weight(node, weight := model.rounded(node, widths[node]))
            if weight.bias is not None:
                proto.input[2] = writer.constant(f"{weight.name}_bias", lambda weight=weight: weight.bias)
        writer.nodes.append(proto)
        for slot, value in enumerate(node.outputs):
            if value and value in parts and not value.is_constant:
                proto.output[slot] += "_exact"
                writer.rounded(value, proto.output[slot], widths[value], value.name)
    return model.store.model(writer.nodes)


def quantised(model: Calibrated, widths: Widths) -> onnx.ModelProto:
    writer = _Final(model, widths)
    for node in model.store.protos:
        writer.write(node)
    return model.store.model(writer.nodes)


class _Final(_Writer):
    def __init__(self, model: Calibrated, widths: Widths) -> None:
        super().__init__(model)
        self._widths, self._levels = widths, levels_of(model, widths)
        self._absorbed = {bound for node, bound in self.roles.bounds.items() if self._levels[node] < FLOAT}
        self._names: dict[Value, dict[int, str]] = {}
        """Of a tensor in each width. The first is the one that it was made in."""

    def write(self, node: Node) -> None:
        if node in self._absorbed:
            return
        if node in self.roles.tied and self._levels[self.roles.tied[node]] < FLOAT:
            self._look_up(node, self.roles.tied[node])
            return
        proto, level = self.copy(node), self._levels[node]
        slots = self.roles.slots[node] if level < FLOAT else ()
        for slot, value in enumerate(node.inputs):
            if value:
                proto.input[slot] = self._read(value, level if slot in slots else FLOAT)
        if level < FLOAT and node in self.roles.layers:
            self._round_weights(node, proto, level)
        elif 8 < level < FLOAT and node in self._widths:
            proto.input[1] = self.factor(node, proto.input[1], self._widths[node])
        elif level == FLOAT and node.is_a(*_REQUANTISED) and self._comes_from_integers(node.operand()):
            proto.input[0] = self._shielded(proto.input[0], f"{node.result.name}_operand")
        self.nodes.append(proto)
        for slot, value in enumerate(self.roles.results(node) if level < FLOAT else ()):
            is_exported = value in self.roles.index.exported
            proto.output[slot] = value.name + "_exact" * is_exported
            self._names[value] = {level: self.rounded(value, proto.output[slot], level, value.name * is_exported)}

    def _read(self, value: Value, bits: int) -> str:
        names = self._names.setdefault(value, {FLOAT: value.name})
        source = next(iter(names.values()))
        if bits < FLOAT and bits not in names:
            if source == value.name and self._needs_a_shield(value):
                source = self._shielded(source, f"{value.name}_for{bits}")
            names[bits] = self.rounded(value, source, bits)
        return names.get(bits, source)

    def _needs_a_shield(self, value: Value) -> bool:
        """A provider takes the rounding of an input for itself, and then lacks the floats for their other readers."""
        if value.producer:
            return value.producer.is_a(*self.roles.settings.shielded) and self._levels[value.producer] == FLOAT
        return value.varies and len({self._levels.get(node, FLOAT) for node in self.roles.index.readers[value]}) > 1

    def _shielded(self, source: str, result: str) -> str:
        """The same values to within 1e-30, from a cheap node that no runtime removes."""
        return self.add("Add", [source, self.constant("next_to_nothing", lambda: np.float32(1e-30))], result)

    def _comes_from_integers(self, value: Value) -> bool:
        return any(next(iter(self._names.get(each, [FLOAT]))) < FLOAT for each in (value, self.roles.root(value)))

    def _round_weights(self, node: Node, proto: onnx.NodeProto, level: int) -> None:
        bits = level if node.is_a(*NORMS) else self._widths[node]
        bits = 8 if node.is_a(*self.roles.settings.narrow_gains) else bits
        weight = self.model.rounded(node, bits)
        proto.input[1] = self.weight(node, weight)
        if (bias := weight.bias) is not None:
            scales, name = (
                weight.scales * np.float32(self.model.grid(node.operand(), level).scale),
                f"{weight.name}_bias{level}",
            )
            codes = self.constant(name, lambda: np.rint(bias / scales).clip(-(2**31), 2**31 - 128).astype(np.int32))
            zeros = self.constant(f"{name}_zero", lambda: np.zeros(scales.shape, np.int32))
            parameters = [self.constant(f"{name}_scale", lambda: scales), zeros]
            proto.input[2] = self.add(
                "DequantizeLinear", [codes, *parameters], f"{name}_real", axis=0 if scales.ndim else None
            )

    def _look_up(self, gather: Node, layer: Node) -> None:
        """In the layer's own integers, whose rows then get their scales. So a tied table is stored once."""
        bits, name, at = self._widths[layer], gather.result.name, gather.operand(1).name
        weight = self.model.rounded(layer, bits)
        unit = [
            self.constant("unit_scale", lambda: np.float32(1)),
            self.constant(f"zero{bits}", lambda: weight.zero),
        ]
        rows = self.add(
            "Gather", [self.add("DequantizeLinear", [weight.name, *unit], f"{name}_table"), at], f"{name}_rows"
        )
        rows = self.add(
            "DequantizeLinear", [self.add("QuantizeLinear", [rows, *unit], f"{rows}_codes"), *unit], f"{rows}_real"
        )
        scales = self.constant(f"{weight.name}_row_scales", lambda: weight.scales[:, None])
        self.add("Mul", [rows, self.add("Gather", [scales, at], f"{name}_scales")], name)
