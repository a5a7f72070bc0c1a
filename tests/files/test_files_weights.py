import numpy as np
import pytest
from files_samples import draft_of, matrix, model_with, save_external
from onnx import TensorProto, helper, numpy_helper

from layoutopt.errors import ModelError
from layoutopt.files import Weight, load


def written(weight):
    tensor = TensorProto(name="w")
    weight.write_into(tensor)
    return tensor


@pytest.mark.parametrize("dtype", sorted(helper.get_all_tensor_dtypes()), ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
def test_every_element_type_is_read_and_moved(tmp_path, dtype, storage):
    numbers = np.random.default_rng(0).integers(1, 3, (3, 1501)) - (dtype == TensorProto.BOOL)
    array = (numbers.astype(str) if dtype == TensorProto.STRING else numbers).astype(
        helper.tensor_dtype_to_np_dtype(dtype)
    )
    if storage == "typed":
        tensor = helper.make_tensor("w", dtype, array.shape, array)
    else:
        tensor = numpy_helper.from_array(array, "w")
    source = load(model_with(tensor))
    if storage == "external":
        draft_of(source).save(tmp_path / "m.onnx", external_data=True)
        source = load(tmp_path / "m.onnx")
        assert bool(source.data_files) == (dtype != TensorProto.STRING)
    before = source.proto.SerializeToString()
    weight = Weight(source.proto.graph.initializer[0], source.folder)
    weight.check()
    assert (weight.dtype, weight.shape, weight.size) == (dtype, array.shape, array.size)
    assert weight.array().tolist() == (numbers.astype(bytes) if dtype == TensorProto.STRING else array).tolist()
    assert numpy_helper.to_array(written(weight.moved((3, 1501), (1, 0), (1501, 3)))).tolist() == array.T.tolist()
    assert source.proto.SerializeToString() == before


def test_strings_keep_their_bytes():
    tensor = TensorProto(data_type=TensorProto.STRING, dims=[2, 2], string_data=[b"\xff", b"a\0", b"", "é".encode()])
    assert written(Weight(tensor, None).moved((2, 2), (1, 0), (4,))).string_data == [b"\xff", b"", b"a\0", "é".encode()]


def test_moves_compose_and_leave_the_original():
    weight = Weight.of(matrix())
    moved = weight.moved((20, 5, 6), (0, 2, 1), (20, 30)).moved((20, 30), (1, 0), (30, 20))
    np.testing.assert_array_equal(moved.array(), matrix().reshape(20, 5, 6).transpose(0, 2, 1).reshape(20, 30).T)
    assert (moved.shape, moved.nbytes, weight.shape) == ((30, 20), 2400, (20, 30))


def test_an_unmoved_tensor_is_written_as_it_came_and_a_moved_one_keeps_its_notes():
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1, 2], float_data=[1, 2], doc_string="notes")
    tensor.metadata_props.add(key="k", value="v")
    assert written(Weight(tensor, None)) == tensor
    moved = written(Weight(tensor, None).moved((1, 2), (1, 0), (2, 1)))
    assert (moved.dims, moved.doc_string, moved.metadata_props) == ([2, 1], "notes", tensor.metadata_props)


@pytest.mark.parametrize("values", [[0, 1, -1], 7, []])
def test_small_integers_go_in_int64_data(values):
    array = np.array(values, np.int64)
    assert written(Weight.of(array)) == helper.make_tensor("w", TensorProto.INT64, array.shape, array.ravel().tolist())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"raw_data": bytes(4)}, "holds 4 bytes"),
        ({"float_data": [1, 2, 3]}, "holds 3 values"),
        ({}, "holds 0 values"),
        ({"dims": [-1]}, "negative size"),
        ({"data_type": 99}, "unknown element type 99"),
    ],
)
@pytest.mark.parametrize("use", [Weight.check, Weight.array, written])
def test_bad_tensors(fields, message, use):
    with pytest.raises(ModelError, match=f"'bad'.*{message}"):
        use(Weight(TensorProto(**{"name": "bad", "data_type": TensorProto.FLOAT, "dims": [2]} | fields), None))


def test_huge_dims_over_little_data_are_refused_when_written():
    with pytest.raises(ModelError, match="holds 4 bytes"):
        written(Weight(TensorProto(data_type=TensorProto.FLOAT, dims=[1 << 40], raw_data=bytes(4)), None))


def test_a_data_file_that_changed_since_loading(tmp_path):
    source = load(save_external(tmp_path / "m.onnx"))
    (tmp_path / "new").write_bytes(matrix(1).tobytes())
    (tmp_path / "new").replace(tmp_path / "weights.bin")
    with pytest.raises(ModelError, match="has changed"):
        Weight(source.proto.graph.initializer[0], source.folder).array()
