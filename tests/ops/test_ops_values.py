import numpy as np
import ops_reference as reference
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from ops_reference import assert_computes, model_of, run

from layoutopt import ops

FLOATS = [np.float16, np.float32]
NAN, INF = np.nan, np.inf


def sample(shape, dtype):
    """Few distinct values, so that there are ties, and for floats all the special ones."""
    pool = [-3, -2, -1, 0, 1, 2] + ([NAN, -INF, INF, 0.3] if dtype in FLOATS else [])
    return np.asarray(np.random.default_rng(0).choice(pool, shape)).astype(dtype)


def check_segment_max(data, ids, count, axis=0):
    node = ops.make_segment_max("data", "ids", "y", num_segments=count, axis=axis)
    assert_computes([node], {"data": data, "ids": ids}, {"y": reference.segment_max(data, ids, count, axis)})


def check_argmax(x, beside_flatten=False, **attributes):
    nodes, inputs, outputs = (
        [ops.make_argmax("x", "y", **attributes)],
        {"x": x},
        {"y": reference.argmax(x, **attributes)},
    )
    if beside_flatten:  # One call with `flatten` gives all calls the general body.
        nodes.append(ops.make_argmax("other", "z", flatten=1))
        inputs["other"], outputs["z"] = np.float32([1, 2]), np.array(1)
    assert_computes(nodes, inputs, outputs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("id_type", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_segment_max(dtype, id_type, axis):
    check_segment_max(sample((5, 5, 5), dtype), np.array([1, 1, 3, 3, 4], id_type), 6, axis)


@pytest.mark.parametrize("dtype", FLOATS)
def test_segment_max_keeps_negatives_infinities_and_nan(dtype):
    data = np.array([-5, -2, -INF, -INF, NAN, 1, 1, NAN, INF], dtype)
    ids = np.array([0, 0, 1, 1, 3, 3, 4, 4, 5])
    np.testing.assert_array_equal(reference.segment_max(data, ids, 6, 0), [-2, -INF, 0, NAN, NAN, INF])
    check_segment_max(data, ids, 6)


@pytest.mark.parametrize(("shape", "count"), [((0, 3), 2), ((0, 3), 0), ((2, 0), 3), ((1, 1), 1)])
def test_segment_max_of_little_or_nothing(shape, count):
    check_segment_max(np.ones(shape, np.float32), np.zeros(shape[0], np.int64), count)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32, np.int8, np.uint8])
@pytest.mark.parametrize(("indices", "axis"), [(np.int32([2, 0, 2, 2, 1]), 0), (np.int64([3]), -1), (np.int64([]), 1)])
def test_batch_reindex(dtype, indices, axis):
    data = sample((3, 2, 4), dtype)
    node = ops.make_batch_reindex("data", "indices", "y", axis=axis)
    assert_computes([node], {"data": data, "indices": indices}, {"y": data.take(indices, axis)})


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shapes", [((40, 1), (40,)), ((), (9,)), ((9,), ()), ((0, 3), (3,))])
def test_xdivy(dtype, shapes):
    x, y = (sample(shape, dtype) for shape in shapes)
    assert_computes([ops.make_xdivy("x", "y", "z")], {"x": x, "y": y}, {"z": reference.xdivy(x, y)})


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("options", [{}, {"axis": 1, "dtype": 6}, {"axis": -1}, {"flatten": 1, "axis": 2, "dtype": 6}])
@pytest.mark.parametrize("beside_flatten", [False, True])
def test_argmax(dtype, keepdims, options, beside_flatten):
    check_argmax(sample((3, 4, 5), dtype), beside_flatten, keepdims=keepdims, **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("beside_flatten", [False, True])
def test_argmax_never_prefers_nan(dtype, axis, beside_flatten):
    x = np.array([[NAN, 1, 2], [NAN, -INF, -INF], [NAN, NAN, NAN], [-INF, NAN, -INF], [1, NAN, INF]], dtype)
    assert reference.argmax(x, axis=1).tolist() == [2, 1, 0, 0, 2]
    check_argmax(x if axis else x.T.copy(), beside_flatten, axis=axis)


@pytest.mark.parametrize("flatten", [0, 1])
@pytest.mark.parametrize("values", [[2**31 - 2, 2**31 - 1, 0], [-(2**31), 1 - 2**31]])
def test_argmax_tells_large_integers_apart(flatten, values):
    check_argmax(np.int32(values), flatten=flatten)


@pytest.mark.parametrize(("shape", "axis"), [((0, 3), 1), ((0, 3), -1), ((3, 0, 2), -3), ((0, 0), 0)])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("beside_flatten", [False, True])
def test_argmax_with_an_empty_result(shape, axis, keepdims, beside_flatten):
    check_argmax(np.zeros(shape, np.float32), beside_flatten, axis=axis, keepdims=keepdims)


def test_argmax_flattens_a_scalar():
    check_argmax(np.array(3, np.float32), flatten=1)


@pytest.mark.parametrize(("make", "reduce"), [(ops.make_reduce_any, np.any), (ops.make_reduce_all, np.all)])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 2), (0,)),
        ((2, 3, 2), (-1, 0)),
        ((2, 3, 2), ()),
        ((), ()),
        ((2, 0), (1,)),
        ((2, 0), (-1,)),
        ((2, 0), (-2,)),
        ((2, 0), ()),
    ],
)
def test_logical_reductions(make, reduce, keepdims, shape, axes):
    x = np.asarray(np.random.default_rng(1).random(shape) < 0.5)
    expected = np.asarray(reduce(x, axis=axes or None, keepdims=bool(keepdims)))
    assert_computes([make("x", "y", axes=axes, keepdims=keepdims)], {"x": x}, {"y": expected})


@pytest.mark.parametrize("opset", range(18, 29))
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("flatten", [0, 1])
def test_every_opset(opset, dtype, flatten):
    x, ids, flags = sample((3, 4), dtype), np.array([0, 0, 2]), np.eye(3, dtype=bool)
    calls = [
        (ops.make_segment_max("x", "ids", "a", num_segments=3), reference.segment_max(x, ids, 3, 0)),
        (ops.make_batch_reindex("x", "ids", "b"), x[ids]),
        (ops.make_xdivy("x", "b", "c"), reference.xdivy(x, x[ids])),
        (ops.make_argmax("x", "d", flatten=flatten), reference.argmax(x, flatten=flatten)),
        (ops.make_reduce_any("flags", "e"), np.array([[True]])),
        (ops.make_reduce_all("flags", "f"), np.array([[False]])),
    ]
    outputs = {node.output[0]: expected for node, expected in calls}
    assert_computes([node for node, _ in calls], {"x": x, "ids": ids, "flags": flags}, outputs, opset)


def run_with_ids(node, ids):
    inputs = {"data": np.float32([10, 20, 30]), "ids": np.int64(ids)}
    return run(ops.define(model_of([node], inputs, {"y": inputs["data"]}, dynamic=True)), inputs)[0].tolist()


SEGMENT_MAX = ops.make_segment_max("data", "ids", "y", num_segments=2)
BATCH_REINDEX = ops.make_batch_reindex("data", "ids", "y")


@pytest.mark.parametrize(
    ("node", "ids", "expected"),
    [(SEGMENT_MAX, [1, 0, 1], [20, 30]), (SEGMENT_MAX, [0, 0, -1], [20, 30]), (BATCH_REINDEX, [-1, -3], [30, 10])],
)
def test_unsorted_and_negative_ids_at_run_time(node, ids, expected):
    assert run_with_ids(node, ids) == expected


@pytest.mark.parametrize(
    ("node", "ids"),
    [
        *[(SEGMENT_MAX, ids) for ids in ([0, 1, 2], [-3, 0, 0], [0, 1], [0], [0, 0, 0, 0])],
        *[(BATCH_REINDEX, ids) for ids in ([3], [-4])],
    ],
)
def test_ids_out_of_range_or_of_the_wrong_length_fail_at_run_time(node, ids):
    with pytest.raises((Fail, InvalidArgument, RuntimeException), match=r"out of data bounds|cannot be reshaped"):
        run_with_ids(node, ids)
