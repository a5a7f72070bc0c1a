import numpy as np
import pytest
from onnx import TensorProto

from layoutopt.domains.ops.checks import Operand, check_call
from layoutopt.errors import ModelError

DATA = Operand(TensorProto.FLOAT, (3, 4), None)
FLAGS = Operand(TensorProto.BOOL, (3, 4), None)
UNKNOWN = Operand(0, None, None)
TWO = {"num_segments": 2}


def ids(*values):
    array = np.array(values, np.int64)
    return Operand(TensorProto.INT64, array.shape, array)


@pytest.mark.parametrize(
    ("op_type", "attributes", "operands"),
    [
        ("SegmentMax", TWO, [DATA, ids(0, 1, 1)]),
        ("SegmentMax", TWO | {"axis": -1}, [DATA, ids(1, 1, 1, 1)]),
        ("SegmentMax", TWO | {"axis": 9}, [UNKNOWN, UNKNOWN]),
        ("BatchReindex", {}, [DATA, ids(2, 2, 0, 1, 0)]),
        ("BatchReindex", {}, [DATA, ids()]),
        ("BatchReindex", {}, [DATA._replace(shape=(None, 4)), ids(99)]),
        ("Xdivy", {}, [DATA, DATA._replace(shape=(5, None, 1))]),
        ("ArgMax", {"axis": -2, "dtype": 6}, [DATA]),
        ("ArgMax", {"flatten": 1}, [DATA._replace(shape=())]),
        ("ArgMax", {"axis": 1}, [DATA._replace(shape=(0, 4))]),
        ("ReduceAny", {}, [FLAGS]),
        ("ReduceAll", {"axes": [0, -1], "keepdims": 0}, [FLAGS]),
    ],
)
def test_good_calls_pass(op_type, attributes, operands):
    assert check_call(op_type, "node", attributes, operands) is None


@pytest.mark.parametrize(
    ("op_type", "attributes", "operands", "message"),
    [
        ("SegmentMin", {}, [DATA], "no such operator"),
        ("Xdivy", {}, [DATA], "number of inputs is 1"),
        ("Xdivy", {"axis": 0}, [DATA, DATA], "'axis' is unknown"),
        ("Xdivy", {}, [DATA, DATA._replace(dtype=TensorProto.FLOAT16)], "x is float32 but y is float16"),
        ("Xdivy", {}, [DATA, DATA._replace(shape=(3,))], "(3, 4) and (3,) do not broadcast"),
        ("SegmentMax", {}, [DATA, UNKNOWN], "'num_segments' is missing"),
        ("SegmentMax", {"num_segments": -1}, [DATA, UNKNOWN], "num_segments is -1"),
        ("SegmentMax", {"num_segments": 2.5}, [DATA, UNKNOWN], "num_segments is 2.5"),
        ("SegmentMax", TWO, [DATA._replace(dtype=TensorProto.DOUBLE), UNKNOWN], "data is double"),
        ("SegmentMax", TWO, [DATA, DATA], "segment_ids is float32"),
        ("SegmentMax", TWO | {"axis": 2}, [DATA, UNKNOWN], "axis 2 is out of range for rank 2"),
        ("SegmentMax", TWO, [DATA, ids(0, 1, 0)], "segment_ids[2] is 0, after 1"),
        ("SegmentMax", TWO, [DATA, ids(0, 1, 2)], "segment_ids[2] is 2"),
        ("SegmentMax", TWO, [DATA, ids(-1, 0, 1)], "segment_ids[0] is -1"),
        ("SegmentMax", TWO, [DATA, ids(0, 1)], "length 2 for 3 rows"),
        ("BatchReindex", {}, [DATA, ids(0, 3)], "indices[1] is 3"),
        ("BatchReindex", {}, [UNKNOWN, ids(-1)], "indices[0] is -1"),
        ("BatchReindex", {}, [DATA, ids([0, 1])], "indices has the shape (1, 2)"),
        ("ArgMax", {"dtype": 1}, [DATA], "dtype is 1"),
        ("ArgMax", {"axis": -3}, [DATA], "axis -3"),
        ("ArgMax", {"keepdims": 2}, [DATA], "keepdims is 2"),
        ("ArgMax", {}, [DATA._replace(shape=(0, 4))], "axis 0 of the shape (0, 4) is empty"),
        ("ArgMax", {"flatten": 1}, [DATA._replace(shape=(4, 0))], "no largest element"),
        ("ReduceAny", {}, [DATA], "x is float32; cast it to bool"),
        ("ReduceAny", {"axes": 1}, [FLAGS], "axes is 1"),
        ("ReduceAll", {"axes": [2]}, [FLAGS], "axis 2"),
        ("ReduceAll", {"axes": [1, -1]}, [FLAGS], "axes [1, -1] names an axis twice"),
    ],
)
def test_bad_calls_are_refused_by_name_and_value(op_type, attributes, operands, message):
    with pytest.raises(ModelError) as refused:
        check_call(op_type, "my node", attributes, operands)
    assert "'my node'" in str(refused.value)
    assert message in str(refused.value)
