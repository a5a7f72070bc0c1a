"""Models of the package onnx_ir, as `torch.onnx.export` returns them. Whoever holds one has imported it already."""

import sys
from pathlib import Path
from typing import Any, Protocol

import onnx

from layoutopt.errors import ModelError


class IrModel(Protocol):
    @property
    def graph(self) -> Any: ...

    @property
    def opset_imports(self) -> dict[str, int]: ...


def from_ir(model: Any) -> tuple[onnx.ModelProto, Path | None] | None:
    """The proto and the folder of its external data. None for any other object."""
    ir = sys.modules.get("onnx_ir")
    if not ir or not isinstance(model, ir.Model):
        return None
    try:
        return ir.serde.serialize_model(model), _data_folder(ir, model)
    except RuntimeError as error:
        cause = " ".join(str(error.__cause__ or error).split())[:200]
        raise ModelError(f"the model cannot be turned into ONNX ({cause}); export it again") from error


def _data_folder(ir: Any, model: Any) -> Path | None:
    graphs = {model.graph, *(node.graph for node in ir.traversal.RecursiveGraphIterator(model.graph))}
    tensors = [value.const_value for graph in graphs for value in graph.initializers.values()]
    folders = {Path(tensor.base_dir).absolute() for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    if len(folders) > 1:
        raise ModelError("the model has external data in several folders; save it, and pass its path")
    return next(iter(folders), None)
