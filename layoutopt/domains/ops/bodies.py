"""The operators in terms of standard ONNX, for any rank, any listed type, and opsets from 18.

NPU compilers get these inlined, so they hold no Transpose, If or double.
"""

# onnxruntime cannot scatter float16 with max, and its max drops NaN. So the scatter is in float32,
# and a second one tells each segment's state: 0 for empty, 1 for numbers only, 2 for holding a NaN.
# Two detours: onnxruntime infers Size(Shape(data)) wrongly, and optimises an Expand from 1 to 0 away.
_SEGMENT_MAX = """
    zero = Constant <value_float = 0.0> ()
    one = Constant <value_float = 1.0> ()
    nan = Constant <value = float {nan}> ()
    start = Constant <value_int = 0> ()
    unit = Constant <value_int = 1> ()
    signed_axis = Constant <value_int: int = @axis> ()
    count = Constant <value_int: int = @num_segments> ()

    shape = Shape (data)
    rank_vector = Shape (shape)
    rank = Squeeze (rank_vector)
    every_axis = Range (start, rank, unit)
    own_axis = Mod (signed_axis, rank)
    is_axis = Equal (every_axis, own_axis)
    ids_shape = Where (is_axis, shape, unit)
    result_shape = Where (is_axis, count, shape)
    aligned_ids = Reshape <allowzero = 1> (segment_ids, ids_shape)
    repeats = Where (is_axis, unit, shape)
    ids = Tile (aligned_ids, repeats)

    values = Cast <to = 1> (data)
    lowest = ConstantOfShape <value = float[1] {-inf}> (result_shape)
    peaks = ScatterElements <axis: int = @axis, reduction = "max"> (lowest, ids, values)

    is_nan = IsNaN (values)
    nan_flags = Cast <to = 1> (is_nan)
    element_states = Add (nan_flags, one)
    all_empty = ConstantOfShape <value = float[1] {0}> (result_shape)
    states = ScatterElements <axis: int = @axis, reduction = "max"> (all_empty, ids, element_states)

    has_numbers_only = Equal (states, one)
    is_empty = Equal (states, zero)
    fallback = Where (is_empty, zero, nan)
    maxima = Where (has_numbers_only, peaks, fallback)
    result = CastLike (maxima, data)
"""

_BATCH_REINDEX = """
    result = Gather <axis: int = @axis> (data, indices)
"""

_XDIVY = """
    zero = Constant <value_float = 0.0> ()
    numerator = Cast <to = 1> (x)
    denominator = Cast <to = 1> (y)
    quotient = Div (numerator, denominator)
    is_zero = Equal (numerator, zero)
    guarded = Where (is_zero, zero, quotient)
    result = CastLike (guarded, x)
"""


def _first_peak(source: str, arguments: str) -> str:
    """Sets `index` to the first element that equals the largest number along `peak_axes`.

    onnxruntime's ArgMax lets a leading NaN win, and a NaN replaced by -inf would still tie with a true -inf.
    Integers keep their type, as float32 cannot tell large ones apart; they are never replaced.
    """
    return f"""
    minus_infinity = Constant <value = float {{-inf}}> ()
    lowest = CastLike (minus_infinity, {source})
    as_float = Cast <to = 1> ({source})
    is_nan = IsNaN (as_float)
    numbers = Where (is_nan, lowest, {source})
    peak = ReduceMax <keepdims = 1> (numbers, peak_axes)
    is_peak = Equal ({source}, peak)
    peak_flags = Cast <to = 1> (is_peak)
    index = ArgMax <{arguments}> (peak_flags)
    """


_ARGMAX = f"""
    own_axis = Constant <value_int: int = @axis> ()
    vector = Constant <value_ints = [1]> ()
    peak_axes = Reshape (own_axis, vector)
    {_first_peak("x", "axis: int = @axis, keepdims: int = @keepdims")}
    result = Cast <to: int = @dtype> (index)
"""

# Views x as [before, within, after], where `within` is the one axis or, with `flatten`, all of them.
ARGMAX_WITH_FLATTEN = f"""
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    signed_axis = Constant <value_int: int = @axis> ()
    keeps = Constant <value_int: int = @keepdims> ()
    flattens = Constant <value_int: int = @flatten> ()

    shape = Shape (x)
    rank = Shape (shape)
    is_flat = Cast <to = 9> (flattens)
    is_negative = Less (signed_axis, zero)
    wrapped_axis = Add (signed_axis, rank)
    own_axis = Where (is_negative, wrapped_axis, signed_axis)
    next_axis = Add (own_axis, one)
    start = Where (is_flat, zero, own_axis)
    end = Where (is_flat, rank, next_axis)

    before = Slice (shape, zero, start)
    within = Slice (shape, start, end)
    after = Slice (shape, end, rank)
    before_size = ReduceProd (before)
    within_size = ReduceProd (within)
    after_size = ReduceProd (after)
    view_shape = Concat <axis = 0> (before_size, within_size, after_size)
    view = Reshape <allowzero = 1> (x, view_shape)

    peak_axes = Constant <value_ints = [1]> ()
    {_first_peak("view", "axis = 1")}

    reduced_count = Sub (end, start)
    kept_count = Mul (reduced_count, keeps)
    kept = Expand (one, kept_count)
    result_shape = Concat <axis = 0> (before, kept, after)
    shaped = Reshape <allowzero = 1> (index, result_shape)
    result = Cast <to: int = @dtype> (shaped)
"""


def _logical_reduction(reduction: str) -> str:
    """ONNX reduces bool only from opset 20. Over nothing, the maximum is -inf (false) and the minimum inf (true)."""
    return f"""
    zero = Constant <value_float = 0.0> ()
    reduced_axes = Constant <value_ints: ints = @axes> ()
    flags = Cast <to = 1> (x)
    extreme = {reduction} <keepdims: int = @keepdims> (flags, reduced_axes)
    result = Greater (extreme, zero)
    """


BODIES = {
    "SegmentMax": _SEGMENT_MAX,
    "BatchReindex": _BATCH_REINDEX,
    "Xdivy": _XDIVY,
    "ArgMax": _ARGMAX,
    "ReduceAny": _logical_reduction("ReduceMax"),
    "ReduceAll": _logical_reduction("ReduceMin"),
}
