"""Profiles, their limits, and the channels-last functions."""

import numpy as np
import pytest
from kit import SAMPLES, TARGETS, assert_stable, attribute, node_of, operators, optimise, parse, transposes

import layoutopt
from layoutopt import Target, UsageError

DOMAIN = "layoutopt.nhwc"
SOFTMAX_OVER_CHANNELS = """(float[2,3,4,5] x) => (float[2,3,4,5] y) {
    t = Transpose<perm=[0,2,3,1]>(x)  s = Softmax<axis=-1>(t)  y = Transpose<perm=[0,3,1,2]>(s) }"""
NORM_OVER_CHANNELS = SOFTMAX_OVER_CHANNELS.replace("Softmax<axis=-1>(t)", "LayerNormalization(t, scale)")


@pytest.fixture
def profile(tmp_path):
    def write(text):
        (tmp_path / "chip.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "chip.toml"

    return write


def test_a_profile_starts_from_a_built_in_and_may_have_a_bom_and_crlf(profile):
    path = profile('\ufeffformat = 1\r\nbase = "nhwc"\r\nmax_rank = 4\r\nforbidden = ["Gemm"]\r\n')
    assert Target.load(path) == Target.load("nhwc", name="chip", max_rank=4, forbidden=["Gemm"])
    assert layoutopt.explain(SAMPLES / "argmax.onnx", target=str(path)).target == "chip"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_rank = 4", "format = 2"),
        ("format = true", "format = 2"),
        ("format = 3\nnovelty = 1", "upgrade"),
        ("format = 1\nmax_rnak = 4", "`max_rnak`; did you mean `max_rank`"),
        ('format = 1\nmax_rank = "4"', "`max_rank` must be a whole number"),
        ("format = 1\nmax_rank = true", "`max_rank` must be a whole number"),
        ("format = 1\nmax_rank = 0", "`max_rank` must be from 1"),
        ("format = 1\ntranspose_charge = -1", "`transpose_charge` must be from 0"),
        ("format = 1\ninline = 1", "`inline` must be true or false"),
        ('format = 1\nforbidden = "Gemm"', "`forbidden` must be a list"),
        ('format = 1\nlast_axis = ["Softmx"]', "did you mean `Softmax`"),
        ('format = "1"', "without the quotes"),
        ("format = 1\n[forms]\nconv1x1 = false", "did you mean `conv_1x1`"),
        ("format = 1\n[forms]\nconv_1x1 = 0", "true or false"),
        ("format = 1\n[costs]\nsoftmax = 2", "3 numbers"),
        ('format = 1\nchannels_last = ["Conv2d"]', "did you mean `Conv`"),
        ('format = 1\nbase = "npu"', "choose onnx, nchw, nhwc, qnn"),
        ("format = 1\nbase = []", "choose onnx, nchw, nhwc, qnn"),
        ("format = ", "TOML"),
        ("format = 1".encode("utf-16"), "UTF-8"),
        pytest.param("format = 1\nname = " + "[" * 5000, "TOML", id="deep"),
        pytest.param("format = " + "1" * 5000, "TOML", id="long"),
    ],
)
def test_a_bad_profile_is_refused_by_name(profile, text, message):
    with pytest.raises(UsageError, match=message):
        Target.load(profile(text))


@pytest.mark.parametrize("name", ["npu", "", pytest.param("x" * 5000, id="long")])
def test_an_unknown_target_lists_the_known_ones(name):
    with pytest.raises(UsageError, match="onnx, nchw, nhwc, qnn"):
        Target.load(name)


def test_names_count_in_any_letter_case(profile):
    path = profile('format = 1\nbase = "NHWC"\nforbidden = ["gemm"]\n[forms]\nConv_1x1 = false')
    assert Target.load(path) == Target.load("nhwc", name="chip", forbidden=["Gemm"], forms={"conv_1x1": False})
    assert Target.load("QNN") == Target.load("qnn")


def test_last_axis_keeps_an_operator_there():
    model = parse(SOFTMAX_OVER_CHANNELS)
    assert attribute(node_of(optimise(model, left=0, target="nchw"), "Softmax"), "axis") == 1
    for target in ("qnn", Target.load("nchw", last_axis=["Softmax"])):
        assert attribute(node_of(optimise(model, left=2, target=target), "Softmax"), "axis") in (-1, 3)


def test_only_nchw_spells_out_layer_normalization():
    model = parse(NORM_OVER_CHANNELS, scale=(3,))
    kept = {target: operators(optimise(model, target=target))["LayerNormalization"] for target in TARGETS}
    assert kept == {"onnx": 1, "nchw": 0, "nhwc": 1, "qnn": 1}


@pytest.mark.parametrize(
    ("op_type", "text", "constants"),
    [
        ("Gemm", "(float[3,4] x) => (float[4,4] y) { t = Transpose(x)  y = MatMul(t, x) }", {}),
        ("ReduceMean", NORM_OVER_CHANNELS, {"scale": (3,)}),
        ("Conv", SOFTMAX_OVER_CHANNELS.replace("Softmax<axis=-1>(t)", "MatMul(t, w)"), {"w": (3, 3)}),
        (
            "DepthToSpace",
            """(float[1,8,3,5] x) => (float[1,2,6,10] y) { r = Reshape(x, cut)
            t = Transpose<perm=[0,1,4,2,5,3]>(r)  y = Reshape(t, joined) }""",
            {"cut": [1, 2, 2, 2, 3, 5], "joined": [1, 2, 6, 10]},
        ),
    ],
)
def test_a_forbidden_operator_is_not_introduced(op_type, text, constants):
    model = parse(text, **constants)
    assert op_type in operators(optimise(model, target="nchw")) - operators(model)
    assert op_type not in operators(optimise(model, target=Target.load("nchw", forbidden=[op_type])))


def test_the_batch_axis_stays_first_where_it_must():
    model = parse("""(float[2,3,4] x) => (float[3,2,4] y, float[3,2,4] z) {
        r = Relu(x)  y = Transpose<perm=[1,0,2]>(r)  n = Neg(x)  z = Transpose<perm=[1,0,2]>(n) }""")
    optimise(model, left=1, target="nchw")
    optimise(model, left=2, target=Target.load("nchw", move_batch_axis=False))


def test_max_rank_bounds_what_is_introduced():
    model = parse(
        """(float[2,3,20] x, float[1,1,1,1] z) => (float[2,4,15] y, float[1,1,1,1] w) { t = Transpose<perm=[1,0,2]>(x)
        f = Reshape(t, cut)  u = Transpose<perm=[1,0,2]>(f)  g = Reshape(u, rows)  y = Neg(g)  w = Neg(z) }""",
        cut=[6, 4, 5],
        rows=[2, 4, 15],
    )
    optimise(model, left=1, target="nchw")
    optimise(model, left=2, target=Target.load("nchw", max_rank=3))


def test_the_charge_weighs_the_count_against_the_bytes():
    model = parse("""(float[8,9,10] x) => (float[1,9,8] y, float[1,9,8] z) { t = Transpose<perm=[2,1,0]>(x)
        y = ReduceMax(t, axes)  z = ReduceMin(t, axes) }""", axes=[0])  # fmt: skip
    optimise(model, left=2, target=Target.load("nchw", transpose_charge=0))
    optimise(model, left=1, target=Target.load("nchw", transpose_charge=10**6))


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"max_rank": 3, "forbidden": ["Reshape"]}, "takes 3 at most"),
        ({"forbidden": ["Softmax", "Exp"]}, "forbids Softmax"),
        ({"last_axis": ["Softmax"]}, "last"),
    ],
)
def test_the_report_says_where_the_result_breaks_a_limit(limit, words):
    model = parse("(float[2,3,4,5] x) => (float[2,3,4,5] y) { y = Softmax<axis=1>(x) }")
    (note,) = layoutopt.explain(model, target=Target.load("nchw", **limit)).notes
    assert words in note and "Softmax `y`" in note
    assert not layoutopt.explain(model, target="nchw").notes


def spatial_cases(dims, opset):
    """Each is an operator's call, and the constants that it reads."""
    ones, twos = [1] * dims, [2] * dims
    scales, per_channel = np.float32([1, 1, *range(2, dims + 2)]), np.float32([1, 2, 3, 4])
    yield "Conv(x, w, b)", {"w": (5, 4, *twos), "b": (5,)}
    yield f"Conv<group=2, strides={twos}, pads={ones * 2}>(x, w)", {"w": (6, 2, *twos)}
    yield f"ConvTranspose<strides={twos}>(x, w)", {"w": (4, 3, *twos)}
    yield from ((f"{pool}Pool<kernel_shape={twos}>(x)", {}) for pool in ("Max", "Average", "Lp"))
    yield from ((f"Global{pool}Pool(x)", {}) for pool in ("Max", "Average", "Lp")[: 2 if opset >= 22 else 3])
    yield "BatchNormalization<epsilon=0.1>(x, c, c, c, c)", {"c": per_channel}
    yield "InstanceNormalization(x, c, c)", {"c": per_channel}
    if opset >= 21:
        yield "GroupNormalization<num_groups=2>(x, c, c)", {"c": per_channel}
    if opset < 9:
        yield f"Upsample<scales={scales.tolist()}>(x)", {}
    elif opset < 11:
        yield f"{'Upsample' if opset == 9 else 'Resize'}(x, s)", {"s": scales}
    else:
        yield "Resize(x, none, s)", {"none": (0,), "s": scales}
    if opset >= 13:
        yield 'Resize<mode="linear">(x, , s)', {"s": scales}
        yield "Resize(x, , , s)", {"s": [2, 4, *range(7, dims + 7)]}
    if opset >= 18:
        yield "Resize<axes=[-1]>(x, , s)", {"s": np.float32([2])}
    if dims == 2:
        yield from ((call, {}) for call in ("LRN<size=3>(x)", "DepthToSpace<blocksize=2>(x)"))
        yield "SpaceToDepth<blocksize=2>(x)", {}
    if dims == 2 and opset < 22:  # onnxruntime has no kernel for the later MaxRoiPool and RoiAlign
        yield "MaxRoiPool<pooled_shape=[2,3]>(x, r)", {"r": np.float32([[1, 0, 0, 4, 5]])}
    if dims == 2 and 10 <= opset < 22:
        yield "RoiAlign<output_height=2, output_width=3>(x, r, i)", {"r": np.float32([[0, 0, 4, 5]]), "i": [1]}
    if (dims == 2 and opset >= 16) or (dims == 3 and opset >= 20):
        yield "GridSample(x, g)", {"g": (2, *range(3, dims + 3), dims)}


def between_transposes(call, dims, opset, constants):
    first, last = [0, dims + 1, *range(1, dims + 1)], [0, *range(2, dims + 2), 1]
    text = f"""(float{[2, *(6, 8, 10)[:dims], 4]} image) => (float[{",".join("?" * (dims + 2))}] y) {{
        x = Transpose<perm={first}>(image)  z = {call}  y = Transpose<perm={last}>(z) }}"""
    return parse(text, opset, ir=7 if opset < 15 else 10, **constants)


@pytest.mark.parametrize(
    ("dims", "opset"),
    [*((2, opset) for opset in (7, 9, 10, 11, 13, 16, 19, 21, 23)), (1, 8), (1, 21), (3, 12), (3, 22)],
)
def test_each_spatial_operator_becomes_a_function(dims, opset):
    for call, constants in spatial_cases(dims, opset):
        model = between_transposes(call, dims, opset, constants)
        result = optimise(model, left=0, target="nhwc")
        (node,) = result.graph.node
        assert node.domain == DOMAIN and node.op_type.startswith(f"{model.graph.node[1].op_type}{dims}d")
        assert {entry.domain: entry.version for entry in result.opset_import} == {"": opset, DOMAIN: 1}


@pytest.mark.parametrize(("dims", "opset"), [(1, 9), (2, 21), (3, 13)])
def test_each_function_inlines_to_its_operator_between_two_transposes(dims, opset):
    for call, constants in spatial_cases(dims, opset):
        model = between_transposes(call, dims, opset, constants)
        result = optimise(layoutopt.optimize(model, target="nhwc", verify=False).model, target="nhwc", inline=True)
        assert operators(result) == operators(model)
        assert not result.functions and [entry.domain for entry in result.opset_import] == [""]


@pytest.mark.parametrize("target", ["nhwc", "qnn"])
@pytest.mark.parametrize(
    ("call", "constants"),
    [
        ("Resize(x, , s)", {"s": np.float32([1, 2, 3, 1])}),
        ("Resize(x, , s)", {"s": np.float32([1, 2, 1, 1])}),
        ("Resize(x, , s)", {"s": np.float32([2, 2, 2, 2])}),
        ('Resize<mode="linear">(x, , , s)', {"s": [2, 9, 7, 5]}),
        ('Resize<mode="cubic", antialias=1>(x, , , s)', {"s": [2, 3, 3, 3]}),
        ('Resize<axes=[2,1], mode="linear">(x, , , s)', {"s": [9, 7]}),
        ('Resize<axes=[3,2], keep_aspect_ratio_policy="not_larger">(x, , , s)', {"s": [9, 7]}),
        (
            'Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, r, , s)',
            {"r": np.float32([0, 0.1, 0.2, 0, 1, 0.7, 0.9, 1]), "s": [2, 6, 7, 5]},
        ),
    ],
)
def test_resize_variants_run_channels_last(call, constants, target):
    model = parse(f"(float[2,3,4,5] x) => (float[?,?,?,?] y) {{ y = {call} }}", **constants)
    resizes = sum(node.op_type.startswith("Resize") for node in optimise(model, target=target).graph.node)
    assert resizes == (0 if target == "qnn" and "antialias" in call else 1)
    assert_stable(model, target=target)


@pytest.mark.parametrize("target", ["nhwc", "qnn"])
def test_max_pool_keeps_its_indices(target):
    text = "(float[2,3,4,5] x) => (float[2,3,3,4] y, int64[2,3,3,4] i) { y, i = MaxPool<kernel_shape=[2,2]>(x) }"
    assert transposes(optimise(parse(text), target=target)) == (3 if target == "nhwc" else 0)


def test_a_profile_chooses_the_channels_last_operators():
    text = "(float[1,3,4,5] x) => (float[1,2,1,3] y) { c = Conv(x, w)  y = MaxPool<kernel_shape=[2,1]>(c) }"
    counts = operators(optimise(parse(text, w=(2, 3, 3, 3)), target=Target.load("nhwc", channels_last=["Conv"])))
    assert counts["Conv2d"] == counts["MaxPool"] == 1


def test_an_inlined_quantised_operator_keeps_its_own_quantisers():
    model = layoutopt.optimize(SAMPLES / "quantised.onnx", target="nchw").model
    nodes = optimise(model, target="qnn", tolerance=0.02).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    for node in (node for node in nodes if node.op_type in ("Conv", "Transpose")):
        readers = {other.op_type for other in nodes if node.output[0] in other.input}
        assert node.op_type != "Conv" or (makers[node.input[0]], readers) == ("DequantizeLinear", {"QuantizeLinear"})


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.onnx")), ids=lambda path: path.stem)
def test_each_sample_verifies_and_is_stable(path, target):
    assert layoutopt.optimize(path, target=target, deep=True).report.verified
    assert_stable(path, target=target)


def test_a_tensor_that_inlining_rounds_raises_no_false_alarm():
    text = """(float[1,3,4,5] x) => (float[1,1,1,1] y) { c = Conv(x, w)
        q = QuantizeLinear(c, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = ReduceMax(d) }"""
    model = parse(text, w=(3, 3, 1, 1), scale=np.float32(0.25), zero=np.uint8(128))
    assert layoutopt.optimize(model, target="qnn", deep=True).report.verification.intermediates_compared


@pytest.mark.parametrize("first", ["onnx", "qnn"])
@pytest.mark.parametrize("second", TARGETS)
def test_our_own_result_is_compared_in_depth_for_another_target(first, second):
    model = layoutopt.optimize(SAMPLES / "quantised.onnx", target=first, verify=False).model
    verification = layoutopt.optimize(model, target=second, deep=True).report.verification
    assert verification.intermediates_compared and not verification.notes


def test_inline_opens_the_models_own_functions():
    model = parse(
        """(float[2,3,4] x) => (float[2,3,4] y) { t = local.Turn(x)  y = Transpose<perm=[0,2,1]>(t) }
        <domain: "local", opset_import: ["" : 18]> Turn (a) => (b) { r = Relu(a)  b = Transpose<perm=[0,2,1]>(r) }""",
        domains=["local"],
    )
    assert layoutopt.explain(model).after.transposes == 2
    assert not optimise(model, left=0, inline=True).functions


def convolution_in_a_function(opset):
    text = f"""(float[1,3,4,5] x) => (float[1,3,4,5] y) {{ y = local.Layer(x, w) }}
        <domain: "local", opset_import: ["" : {opset}]> Layer (a, k) => (b) {{ b = Conv(a, k) }}"""
    return parse(text, domains=["local"], w=(3, 3, 1, 1))


def test_a_function_of_an_older_opset_is_inlined_where_it_means_the_same():
    assert operators(optimise(convolution_in_a_function(17), target="qnn"))["Conv"] == 1


def test_the_report_says_that_operators_in_a_function_stay_channels_first():
    (note,) = layoutopt.explain(convolution_in_a_function(18), target="nhwc").notes
    assert "`Layer`" in note and "--inline" in note
    assert "--inline" not in str(layoutopt.explain(convolution_in_a_function(18), target="qnn").notes)


def test_a_form_that_takes_a_forbidden_operator_is_refused():
    model = parse("(float[1,3,4,5] x) => (float[1,3,2,3] y) { y = Conv(x, w) }", w=(3, 3, 3, 3))
    with pytest.raises(UsageError, match="takes Transpose, which the target forbids"):
        layoutopt.optimize(model, target=Target.load("nhwc", forbidden=["Transpose"]))


def test_inlining_adds_no_forbidden_quantisers():
    model = layoutopt.optimize(SAMPLES / "quantised.onnx", verify=False).model
    result = optimise(model, target=Target.load("qnn", forbidden=["QuantizeLinear"]), tolerance=0.02)
    assert operators(result)["QuantizeLinear"] <= operators(model)["QuantizeLinear"]
