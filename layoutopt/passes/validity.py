"""Tells an invalid model from a bug of ours, once something has gone wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from layoutopt.errors import LayoutoptError, ModelError
from layoutopt.files import Source
from layoutopt.graph.reading import read
from layoutopt.graph.writing import write


@contextmanager
def blaming_invalid(source: Source) -> Iterator[None]:
    """Rules trust the operators' schemas. Checking those first would slow every run and refuse models that work."""
    try:
        yield
    except (LayoutoptError, MemoryError, OSError):
        raise
    except Exception as error:
        if complaint := _complaint(source):
            raise ModelError(f"the model is not valid ONNX ({complaint}); export it again") from error
        raise


def _complaint(source: Source) -> str | None:
    graph = read(source)
    model = write(graph).to_model()  # in running order, and without stale value_info
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, graph.opsets
    try:
        for node, proto in zip(graph.main.nodes, model.graph.node, strict=False):
            if not (node.domain or node.bodies):
                onnx.checker.check_node(proto, context)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())[:300]
    return None
