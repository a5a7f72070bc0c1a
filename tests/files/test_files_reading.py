import io
import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from files_samples import draft_of, matrix, model_with, save_external
from google.protobuf import json_format, text_format

from layoutopt.errors import ModelError, UsageError
from layoutopt.files import Weight, load
from layoutopt.files.external import entries, set_entries

BINARY = model_with().SerializeToString()
TEXT = onnx.printer.to_text(model_with()).encode()


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, "{}")
    return stream.getvalue()


def without(field):
    model = model_with()
    model.ClearField(field)
    return model.SerializeToString()


def assert_refused(model, cause):
    with pytest.raises(ModelError) as refused:
        load(model)
    message = str(refused.value)
    assert cause in message
    assert "; " in message
    assert "\n" not in message


BAD_FILES = {
    "is empty": b"",
    "truncated, corrupt": BINARY[: len(BINARY) // 2],
    "no graph": without("graph"),
    "no opset": without("opset_import"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "HTML": b"\n<!DOCTYPE html>\n<html><body>404</body></html>",
    "XML": b'<?xml version="1.0"?><Error/>',
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(40),
    ".ort": b"\x14\0\0\0ORTM" + bytes(40),
    "a PyTorch file": zipped("archive/data.pkl"),
    "pickle": pickle.dumps({}, protocol=2),
    "a Keras model": zipped("metadata.json"),
    "Keras HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "zip archive": zipped("model.onnx"),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "GGUF": b"GGUF\x03\0\0\0",
    "gzip": b"\x1f\x8b\x08\0",
    "is text, but": TEXT[:-20],
    "not a valid ONNX model": b'{"error": "not found"}',
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_contents(tmp_path, cause):
    (tmp_path / "m.onnx").write_bytes(BAD_FILES[cause])
    assert_refused(tmp_path / "m.onnx", cause)


def test_bad_paths(tmp_path):
    assert_refused(tmp_path / "no\nsuch.onnx", "does not exist")
    assert_refused(tmp_path, "is a folder")
    assert_refused(tmp_path / ("x" * 300), "cannot read")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")
    with pytest.raises(UsageError, match="bytes"):
        load(BINARY)


def test_a_file_over_2_gb_is_refused_unread(tmp_path):
    (tmp_path / "m.onnx").write_bytes(BINARY)
    os.truncate(tmp_path / "m.onnx", 1 << 31)  # Sparse, so it takes no room.
    assert_refused(tmp_path / "m.onnx", "over 2 GB")
    (tmp_path / "m.onnx").unlink()


@pytest.mark.parametrize("name", ["m.ONNX", "m", "my модель 模型.onnx", "m.onnxtxt", "m.json"])
@pytest.mark.parametrize(
    "data",
    [
        BINARY,
        TEXT,
        b"\xef\xbb\xbf# A comment.\n" + TEXT,
        text_format.MessageToString(model_with()).encode(),
        json_format.MessageToJson(model_with()).encode(),
    ],
    ids=["binary", "text", "commented", "textproto", "json"],
)
def test_the_content_decides_the_format(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    source = load(str(tmp_path / name))
    np.testing.assert_array_equal(Weight(source.proto.graph.initializer[0], source.folder).array(), matrix())


def test_a_producer_name_is_not_taken_for_a_signature(tmp_path):
    model = model_with()
    model.producer_name = "ORTModule"
    onnx.save(model, tmp_path / "m.onnx")
    assert load(tmp_path / "m.onnx").proto == model


def test_a_proto_is_copied():
    model = model_with()
    source = load(model)
    model.graph.ClearField("node")
    assert source.proto == model_with()


def test_a_proto_with_unloaded_data_is_refused(tmp_path):
    assert_refused(onnx.load(save_external(tmp_path / "m.onnx"), load_external_data=False), "pass the model's path")


def test_external_data_stays_unloaded_and_onnxruntime_still_finds_it(tmp_path):
    source = load(save_external(tmp_path / "m.onnx"))
    assert source.data_files == {tmp_path / "weights.bin"}
    assert not source.proto.graph.initializer[0].raw_data
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(source.folder))
    session = onnxruntime.InferenceSession(source.proto.SerializeToString(), options)
    np.testing.assert_array_equal(session.run(None, {})[0], matrix())


def test_short_and_missing_data(tmp_path):
    path = save_external(tmp_path / "m.onnx")
    os.truncate(tmp_path / "weights.bin", 100)
    assert_refused(path, "too short")
    (tmp_path / "weights.bin").unlink()
    assert_refused(path, "is missing")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../outside.bin", "leaves the model's folder"),
        ("location", "..\\outside.bin", "leaves the model's folder"),
        ("location", "{folder}/weights.bin", "leaves the model's folder"),
        ("location", "link.bin", "leaves the model's folder"),
        ("location", "up/outside.bin", "leaves the model's folder"),
        ("location", ".", "not a regular file"),
        ("location", "", "names no data file"),
        ("offset", "-4", "offset '-4'"),
        ("length", "8", "need 2400"),
    ],
)
def test_bad_references(tmp_path, key, value, cause):
    path = save_external(tmp_path / "model" / "m.onnx")
    (tmp_path / "outside.bin").write_bytes(matrix().tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    (path.parent / "up").symlink_to(tmp_path)
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer[0]
    set_entries(tensor, entries(tensor) | {key: value.format(folder=path.parent)})
    path.write_bytes(model.SerializeToString())
    assert_refused(path, cause)


@pytest.mark.parametrize("data_beside_link", [False, True])
def test_the_model_may_be_a_link(tmp_path, data_beside_link):
    (tmp_path / "link.onnx").symlink_to(save_external(tmp_path / "real" / "m.onnx"))
    if data_beside_link:
        (tmp_path / "real" / "weights.bin").rename(tmp_path / "weights.bin")
    np.testing.assert_array_equal(draft_of(load(tmp_path / "link.onnx")).pending[0][1].array(), matrix())


def test_damaged_files_are_read_or_cleanly_refused(tmp_path):
    path = save_external(tmp_path / "m.onnx")
    originals, chance, refused = [path.read_bytes(), TEXT[:200] + TEXT[-150:]], random.Random(0), 0
    for _ in range(1500):
        data = bytearray(chance.choice(originals))
        data[chance.randrange(len(data))] = chance.randrange(128)
        path.write_bytes(data)
        try:
            draft_of(load(path)).to_model()
        except ModelError:
            refused += 1
    assert 0 < refused < 1500
