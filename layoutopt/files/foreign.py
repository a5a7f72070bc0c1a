"""Files that people mistake for ONNX models, recognised by their first bytes."""

import re

HEAD_BYTES = 4096

_EXPORT_TORCH = "export it with torch.onnx.export"
_EXPORT_KERAS = "export it with model.export(path, format='onnx')"

# An ONNX file has its producer's name where a flatbuffer has its identifier, and that may be "ORTModule".
_FLATBUFFER = rb"(?!\x08.\x12).{4}"

_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the model with `git lfs pull`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|(html|head|body)[\s>])",
        "an HTML page",
        "download the model again from its direct link",
    ),
    (rb"\s*<\?xml", "an XML document (an error page, or OpenVINO IR)", "get the .onnx file itself"),
    (_FLATBUFFER + rb"TFL3", "a TFLite model", "convert it with tf2onnx"),
    (_FLATBUFFER + rb"ORTM", "an onnxruntime .ort model", "use the .onnx file that it was made from"),
    (rb"PK\x03\x04.*(\.pkl|/data/|/version|/archive_format)", "a PyTorch file", _EXPORT_TORCH),
    (rb"PK\x03\x04.*(metadata\.json|config\.json|\.weights\.h5)", "a Keras model", _EXPORT_KERAS),
    (rb"PK\x03\x04", "a zip archive (as PyTorch and Keras write)", "unpack it, or export the model to ONNX"),
    (rb"\x80[\x02-\x05]", "a pickle (as PyTorch writes)", _EXPORT_TORCH),
    (rb"\x89HDF\r\n", "a Keras HDF5 model", _EXPORT_KERAS),
    (rb".{4}\0{4}\{\s*[\"}]", "a safetensors file, with weights but no graph", "export the model to ONNX"),
    (rb"GGUF", "a GGUF model", "export the original model to ONNX"),
    (rb"\x1f\x8b", "a gzip archive", "unpack it first"),
)


def foreign_format(head: bytes) -> tuple[str, str] | None:
    """What the file is and what to do about it, if it is recognised."""
    for pattern, kind, advice in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return kind, advice
    return None
