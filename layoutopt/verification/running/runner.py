"""Runs the part of a program that computes some tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from layoutopt.files.source import Source
from layoutopt.interface import ports
from layoutopt.interface.ports import Extents, Values
from layoutopt.runtimes.reference import ReferenceSession
from layoutopt.verification.running.preparation import forget_free_sizes, forget_shape
from layoutopt.verification.running.program import Program


def _is_foreign_to_numpy(element: int) -> bool:
    """Such tensors enter and leave onnxruntime as float32, which holds all their values."""
    return element >= TensorProto.BFLOAT16


class Runner:
    """Computes `wanted`. Nodes that read a tensor in `forced` get the value given there, not the computed one."""

    def __init__(self, program: Program, wanted: Iterable[str], forced: Mapping[str, np.ndarray] | None = None) -> None:
        self._program = program
        self._wanted = list(dict.fromkeys(wanted))
        self._forced = dict(forced or {})
        self._widened: dict[str, int] = {}
        self._inputs: dict[str, str] = {}
        session = self._load()
        self._session: ReferenceSession | None = session
        self.elements = self._element_types(session)
        self._widened = {name: element for name, element in self.elements.items() if _is_foreign_to_numpy(element)}
        self._is_ready = not self._widened

    def run(self, feeds: Values) -> Values:
        """`feeds` may hold other values for what is forced."""
        if not self._is_ready or not self._session or self._session.is_lost:
            self._session = None  # frees the old one first
            self._session = self._load()
        self._is_ready = not self._program.is_random  # only a fresh session repeats its draws
        given = self._forced | feeds
        fed = {
            port: given[name] if port == name else given[name].astype(np.float32)
            for name, port in self._inputs.items()
            if name in given
        }
        values = dict(zip(self._wanted, self._session.run(fed), strict=True))
        for name, element in self._widened.items():
            values[name] = values[name].astype(ports.numpy_type(element))
        return values

    def _element_types(self, session: ReferenceSession) -> dict[str, int]:
        """For those wanted values that are tensors."""
        types = zip(self._wanted, session.output_types, strict=True)
        return {name: TensorProto.DataType.Value(t[7:-1].upper()) for name, t in types if t.startswith("tensor(")}

    def _load(self) -> ReferenceSession:
        program, model = self._program, onnx.ModelProto()
        model.CopyFrom(program.header)
        graph = model.graph
        graph.name = "verification"
        indices = program.upstream(self._wanted, stop=self._forced)
        read = program.read_by(indices)
        used = read.union(self._wanted)
        graph.initializer.extend(tensor for name, tensor in program.initializers.items() if name in used)
        graph.sparse_initializer.extend(tensor for name, tensor in program.sparse_initializers.items() if name in used)
        for name, kind in program.inputs.items():
            if name in used:
                self._add_input(graph, name, kind)
        for name, value in self._forced.items():
            if name in read:
                element = ports.element_type(value.dtype)
                self._add_input(graph, name, helper.make_tensor_type_proto(element, value.shape))
        for index in indices:
            graph.node.append(program.nodes[index])
            if self._forced:
                graph.node[-1].output[:] = [self._computed(name) for name in program.nodes[index].output]
        for name in self._wanted:
            self._add_output(graph, name)
        return program.runtime.load(Source(model, data_folder=program.folder))

    def _computed(self, name: str) -> str:
        return f"{name} <computed>" if name in self._forced else name

    def _add_input(self, graph: onnx.GraphProto, name: str, kind: onnx.TypeProto) -> None:
        port = graph.input.add(name=name, type=kind)
        forget_free_sizes(port.type)
        if _is_foreign_to_numpy(kind.tensor_type.elem_type) and name not in self._program.initializers:
            port.name, port.type.tensor_type.elem_type = f"{name} <fed>", TensorProto.FLOAT
            graph.node.append(helper.make_node("Cast", [port.name], [name], to=kind.tensor_type.elem_type))
        self._inputs[name] = port.name

    def _add_output(self, graph: onnx.GraphProto, name: str) -> None:
        port = graph.output.add(name=self._computed(name))
        if name in self._widened:
            graph.node.append(helper.make_node("Cast", [port.name], [f"{name} <widened>"], to=TensorProto.FLOAT))
            port.name = f"{name} <widened>"
        elif name in self._program.outputs and ports.type_name(self._program.outputs[name]) != "unknown":
            port.type.CopyFrom(self._program.outputs[name])
            forget_shape(port.type)


def shapes_at(program: Program, elements: Mapping[str, int], feeds: Values) -> dict[str, Extents]:
    """The shapes that tensors of the given element types take, found without keeping any of them."""
    if not elements:
        return {}
    nodes = list(program.nodes)
    for name, element in elements.items():
        operand = name
        if _is_foreign_to_numpy(element):  # Shape has no kernel for some of these
            operand = f"{name} <widened>"
            nodes.append(helper.make_node("Cast", [name], [operand], to=TensorProto.FLOAT))
        nodes.append(helper.make_node("Shape", [operand], [f"{name} <shape>"]))
    shapes = Runner(replace(program, nodes=nodes), [f"{name} <shape>" for name in elements]).run(feeds)
    return {name: tuple(shapes[f"{name} <shape>"].tolist()) for name in elements}
