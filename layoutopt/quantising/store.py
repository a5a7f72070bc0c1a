"""The float model with its weights in one file, so that a trial costs only its nodes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from layoutopt import files
from layoutopt.files.protos import nested_nodes, subgraphs
from layoutopt.graph.model import Array, Graph, Node, Value
from layoutopt.graph.writing import write
from layoutopt.runtimes.reference import REFERENCE, ReferenceSession

_DATA, _INLINE_BYTES, _ALIGNMENT = "weights.data", 1024, 4096
_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


class Store:
    def __init__(self, graph: Graph, folder: Path) -> None:
        self.folder, self.opset, self._shell = folder, graph.opset, write(graph).to_model()
        self._tensors: dict[str, onnx.TensorProto] = {}
        self._scaled: dict[str, Array] = {}
        main = self._shell.graph
        nodes = {next(filter(None, node.output), ""): node for node in onnx.GraphProto(node=main.node).node}
        self.protos = {node: nodes[name] for node in graph.main.nodes if (name := _first_name(node)) in nodes}
        for tensor in main.initializer:
            self._keep(tensor)
        for node, proto in list(self.protos.items()):
            if node.is_a("Constant") and node.result.is_constant and proto.output[0] not in self.output_names:
                self.put(self.protos.pop(node).output[0], node.result.array())
        for field in ("node", "initializer", "value_info"):
            main.ClearField(field)
        self._shell = onnx.ModelProto.FromString(self._shell.SerializeToString())  # frees the weights
        if self._shell.ir_version < _FIRST_IR_WITH_PLAIN_INITIALIZERS:
            fed = [info for info in self._shell.graph.input if info.name not in self._tensors]
            self._shell.graph.CopyFrom(helper.make_graph([], main.name, fed, main.output))
            self._shell.ir_version = _FIRST_IR_WITH_PLAIN_INITIALIZERS

    @property
    def output_names(self) -> list[str]:
        return [info.name for info in self._shell.graph.output]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def array(self, constant: Value) -> Array:
        factors = self._scaled.get(constant.name)
        return constant.array() if factors is None else constant.array() * factors

    def scale(self, constant: Value, factors: Array) -> None:
        self._scaled[constant.name] = (factors * self._scaled.get(constant.name, 1)).astype("f")
        self.put(constant.name, self.array(constant))

    def put(self, name: str, array: Array) -> str:
        self._keep(numpy_helper.from_array(array, name))
        return name

    def _keep(self, tensor: onnx.TensorProto) -> None:
        kept = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        if len(data := tensor.raw_data) > _INLINE_BYTES:
            with (self.folder / _DATA).open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                for key, value in {"location": _DATA, "offset": file.tell(), "length": len(data)}.items():
                    kept.external_data.add(key=key, value=str(value))
                file.write(data)
            kept.data_location = onnx.TensorProto.EXTERNAL
        else:
            kept.CopyFrom(tensor)
        self._tensors[tensor.name] = kept

    def model(self, nodes: Iterable[onnx.NodeProto], more_outputs: Sequence[str] = ()) -> onnx.ModelProto:
        """Its large weights are references into the folder."""
        model = onnx.ModelProto.FromString(self._shell.SerializeToString())
        graph, everything = model.graph, list(nested_nodes(nodes := list(nodes)))
        graph.node.extend(nodes)
        graph.output.extend(map(helper.make_empty_tensor_value_info, more_outputs))
        handed_on = [info.name for node in everything for body in subgraphs(node) for info in body.output]
        ports = [info.name for info in (*graph.input, *graph.output)]
        read = dict.fromkeys([*(name for node in everything for name in node.input), *handed_on, *ports])
        graph.initializer.extend(self._tensors[name] for name in read if name in self._tensors)
        new = {node.domain for node in nodes} - {entry.domain for entry in model.opset_import} - {""}
        model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(new))
        return model

    def save(self, model: onnx.ModelProto, name: str = "trial.onnx") -> Path:
        (path := self.folder / name).write_bytes(model.SerializeToString())
        return path

    def session(self, model: onnx.ModelProto) -> ReferenceSession:
        return REFERENCE.load(files.load(self.save(model)))


def _first_name(node: Node) -> str:
    return next((value.name for value in node.outputs if value), "")
