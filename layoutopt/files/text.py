"""Models as text: ONNX's own syntax both ways, and protobuf's text and JSON forms for reading."""

import re

import onnx
from google.protobuf import json_format, text_format

from layoutopt.errors import ModelError, OutputError
from layoutopt.files.external import entries, is_external
from layoutopt.files.protos import all_tensors
from layoutopt.files.weights import Weight

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LEADING_COMMENTS = re.compile(r"\s*(?:#.*\s*)*")
_TEXTPROTO_FIELD = re.compile(r"\w+\s*[:{]")


def looks_like_text(head: bytes) -> bool:
    """A binary model starts with the tag of its IR version, which is a control character."""
    return not _CONTROL_CHARACTER.search(head)


def parse_text(data: bytes, label: str) -> onnx.ModelProto:
    try:
        text = data.decode("utf-8-sig")
        start = _LEADING_COMMENTS.sub("", text, count=1)
        if start.startswith("{"):
            return json_format.Parse(text, onnx.ModelProto())
        if _TEXTPROTO_FIELD.match(start):
            return text_format.Parse(text, onnx.ModelProto())
        return onnx.parser.parse_model(text)
    except Exception as error:  # ONNX's parser lets all sorts of C++ exceptions through.
        raise ModelError(
            f"{label} is text, but not a valid ONNX model ({_gist(error)}); fix it or export again"
        ) from error


def print_text(model: onnx.ModelProto) -> bytes:
    """ONNX's printer silently drops what its syntax lacks, so the text is read back before it is trusted."""
    refusal = OutputError(
        "ONNX's text syntax cannot hold this model (it lacks sparse, complex and some narrow tensors); "
        "write a .onnx file instead"
    )
    try:
        text = onnx.printer.to_text(model)
        whole = _contents(onnx.parser.parse_model(text)) == _contents(model)
    except Exception as error:
        raise refusal from error
    if not whole:
        raise refusal
    return text.encode()


def _contents(model: onnx.ModelProto) -> list[object]:
    return [(tensor.data_type, tensor.dims[:], _values(tensor)) for tensor in all_tensors(model)]


def _values(tensor: onnx.TensorProto) -> object:
    if is_external(tensor):
        return entries(tensor)
    if tensor.data_type == onnx.TensorProto.STRING:
        return tensor.string_data[:]
    array = Weight(tensor, None).array()
    is_nan = array != array  # Text has one spelling for all NaNs.
    return is_nan.tobytes(), array[~is_nan].tobytes()


def _gist(error: Exception) -> str:
    """The parser's complaint on one line, without its quotation of the text."""
    message = error.args[0] if error.args else ""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(error)
    lines = [line for line in text.splitlines() if not line.startswith("Error context")]
    return " ".join(" ".join(lines).split())[:200]
