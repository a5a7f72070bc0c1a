"""Where in the user's code a node comes from, as far as its exporter recorded that."""

import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

import onnx

from layoutopt.graph.model import Node
from layoutopt.graph.origins import main_origin

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_TORCHSCRIPT_FRAME = re.compile(r"^(\S[^\n]*\.py)\((\d+)\): ", re.MULTILINE)
_LIBRARY = re.compile(r"(^|[/\\])torch[/\\]")


@dataclass(frozen=True)
class Origin:
    module: str | None
    file: str | None
    line: int | None

    @property
    def line_of_code(self) -> str:
        """As in `modeling_bert.py:350`, whichever system the model was exported on. Empty if it is not known."""
        return f"{PureWindowsPath(self.file).name}:{self.line}" if self.file else ""

    def __str__(self) -> str:
        return " at ".join(filter(None, [self.module, self.line_of_code]))


def origin_of(*nodes: Node | None) -> Origin | None:
    """That of the first node that has one."""
    protos = (proto for node in nodes if node for proto in (main_origin(node), node.proto, *node.origins))
    noted = (proto for proto in protos if proto is not None and (proto.doc_string or proto.metadata_props))
    return next(filter(None, map(_recorded, noted)), None)


def users_name_of(proto: onnx.NodeProto) -> str:
    origin = _recorded(proto)
    return (origin and origin.module) or proto.name or next(filter(None, proto.output), proto.op_type)


def _recorded(proto: onnx.NodeProto) -> Origin | None:
    notes = {entry.key: entry.value for entry in proto.metadata_props}
    trace = str(notes.get("pkg.torch.onnx.stack_trace", proto.doc_string))
    # Python lists the innermost frame last, and TorchScript first.
    frames = _FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(trace)
    file, line = next((frame for frame in frames if not _LIBRARY.search(frame[0])), frames[0] if frames else (None, 0))
    module = _module(str(notes.get("pkg.torch.onnx.name_scopes", "")), str(notes.get("namespace", "")))
    return Origin(module, file, int(line) if file else None) if module or file else None


def _module(scopes: str, namespace: str) -> str | None:
    """Both list the modules from the outside in, and last the operator."""
    names = re.findall(r"'([^']*)'", scopes) or [part.partition(":")[0] for part in namespace.split("/")]
    return next(filter(None, reversed(names[:-1])), None)
