import os
import tracemalloc

import numpy as np
import onnx
import pytest
from files_samples import contents, draft_of, first_weight, matrix, model_with, save_external
from onnx import helper, numpy_helper

from layoutopt.errors import OutputError
from layoutopt.files import Draft, Weight, load, write_atomically
from layoutopt.files.protos import all_tensors


@pytest.mark.parametrize("name", ["out.onnx", "вы ход", "out.onnxtxt"])
@pytest.mark.parametrize("external_data", [False, True])
def test_saving_is_repeatable_and_leaves_the_draft_alone(tmp_path, name, external_data):
    draft = draft_of(load(model_with()))
    before = draft.proto.SerializeToString()
    draft.save(tmp_path / name, external_data=external_data)
    first = contents(tmp_path)
    assert draft.to_model() == model_with()
    draft.save(tmp_path / name, external_data=external_data)
    assert contents(tmp_path) == first
    assert set(first) == ({name, f"{name}.data"} if external_data else {name})
    assert first[name].startswith(b"<") == name.endswith(".onnxtxt")
    assert draft.proto.SerializeToString() == before
    np.testing.assert_array_equal(draft_of(load(tmp_path / name)).pending[0][1].array(), matrix())


def test_external_data_follows_to_another_folder_and_small_tensors_stay_inline(tmp_path):
    draft_of(load(save_external(tmp_path / "in" / "m.onnx"))).save(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert (tmp_path / "out.onnx.data").read_bytes() == matrix().tobytes()


@pytest.mark.parametrize("limit", [1000, 2450], ids=["by the weights", "by the graph"])
def test_a_model_over_the_limit_gets_external_data(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("layoutopt.files.writing.MAX_MODEL_BYTES", limit)
    draft_of(load(model_with())).save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_bytes() == matrix().tobytes()


def test_tensors_come_through_from_every_depth(tmp_path):
    def constant(start):
        return helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(matrix(start)))

    model = model_with(numpy_helper.from_array(matrix(), "w"))
    branch = helper.make_graph([constant(2)], "branch", [], [], [numpy_helper.from_array(matrix(1), "inner")])
    model.graph.node.append(helper.make_node("Holder", [], ["held"], body=branch))
    model.functions.append(helper.make_function("mine", "F", [], ["c"], [constant(3)], model.opset_import))
    draft = draft_of(load(save_external(tmp_path / "in" / "m.onnx", model)))
    nested = draft.proto.graph.node[-1].attribute[0].g.node[0].attribute[0].t
    nested.Clear()
    draft.pending.append((nested, Weight.of(matrix(9))))
    draft.save(tmp_path / "out.onnx")
    for result in (draft.to_model(), onnx.load(tmp_path / "out.onnx")):
        assert [numpy_helper.to_array(tensor)[0, 0] for tensor in all_tensors(result)] == [0, 1, 9, 3]


def test_weights_stream_one_at_a_time(tmp_path):
    tensors = [numpy_helper.from_array(np.zeros((512, 512), np.float32), f"w{index}") for index in range(16)]
    draft = draft_of(load(save_external(tmp_path / "m.onnx", model_with(*tensors))))
    draft.pending = [(tensor, weight.moved((512, 512), (1, 0), (512, 512))) for tensor, weight in draft.pending]
    tracemalloc.start()
    draft.save(tmp_path / "out.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * draft.pending[0][1].nbytes


def test_as_source(monkeypatch):
    draft = draft_of(load(model_with()))
    with draft.as_source() as source:
        assert (source.proto, source.path) == (model_with(), None)
    monkeypatch.setattr("layoutopt.files.draft.IN_MEMORY_BYTES", 0)
    with draft.as_source() as source:
        assert source.data_files
        np.testing.assert_array_equal(first_weight(source.path), matrix())
    assert not source.folder.exists()


@pytest.mark.parametrize("sparse", [False, True])
def test_text_that_would_lose_a_tensor_is_refused(tmp_path, sparse):
    model = model_with() if sparse else model_with(numpy_helper.from_array(np.complex64([1j]), "w"))
    if sparse:
        values, indices = numpy_helper.from_array(np.float32([1]), "s"), numpy_helper.from_array(np.int64([0]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    with pytest.raises(OutputError, match="text syntax cannot hold"):
        Draft(model, [], load(model)).save(tmp_path / "out.onnxtxt")
    assert not contents(tmp_path)


def test_permissions_are_ordinary_or_those_of_the_earlier_file(tmp_path):
    (tmp_path / "plain").touch()
    write_atomically(tmp_path / "report", b"1")
    assert (tmp_path / "report").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "report").chmod(0o600)
    write_atomically(tmp_path / "report", b"2")
    assert ((tmp_path / "report").stat().st_mode & 0o777, (tmp_path / "report").read_bytes()) == (0o600, b"2")


def test_links_are_followed(tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "far" / "out.onnx")
    draft = draft_of(load(model_with()))
    draft.save(tmp_path / "link")
    assert onnx.load(tmp_path / "far" / "out.onnx") == model_with()
    with pytest.raises(OutputError, match="links to another folder"):
        draft.save(tmp_path / "link", external_data=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [("no/out.onnx", "does not exist"), (".", "is a folder"), ("pipe", "not a regular file"), ("x" * 300, "too long")],
    ids=["no folder", "folder", "pipe", "long"],
)
def test_bad_destinations(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match=message):
        draft_of(load(model_with())).save(tmp_path / name)
