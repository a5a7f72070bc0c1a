"""Models that a provider of onnxruntime has compiled. Their EPContext nodes hold a chip's code, or name its file."""

import os
from pathlib import Path

import onnx

from layoutopt.errors import ModelError
from layoutopt.files.source import Source


def is_context(node: onnx.NodeProto) -> bool:
    return node.op_type == "EPContext" and node.domain == "com.microsoft"


def is_compiled(source: Source) -> bool:
    return any(map(is_context, source.proto.graph.node))


def refuse_compiled(source: Source) -> None:
    if is_compiled(source):
        raise ModelError(
            f"{source.path.name if source.path else 'the model'} is compiled for a chip, so its nodes cannot be read, "
            "nor run on a CPU; name the model that it was compiled from"
        )


def binaries_of(source: Source) -> frozenset[Path]:
    """The files that it loads only beside. Raises ModelError if one is not there."""
    contexts = [{each.name: each for each in node.attribute} for node in filter(is_context, source.proto.graph.node)]
    names = {
        os.fsdecode(settings["ep_cache_context"].s)
        for settings in contexts
        if "ep_cache_context" in settings and "embed_mode" in settings and not settings["embed_mode"].i
    }
    files = set()
    for name in sorted(filter(None, names)):
        if not source.path:
            raise ModelError(f"the model is compiled, and its code is in {name!r} beside it; pass the model's path")
        if not os.path.isfile(file := source.path.parent / name):  # noqa: PTH113  # never raises
            raise ModelError(f"the compiled code of {source.path.name!r} is missing; put {name!r} beside it")
        files.add(file)
    return frozenset(files)
