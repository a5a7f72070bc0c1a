"""The target rknn, and its runtime on a stand-in for the toolkit that plays back a recorded log."""

import sys

import examples
import numpy as np
import onnx
import pytest
from kit import operators, optimise, parse

import layoutopt
from layoutopt import CannotMeasureError, UsageError
from layoutopt.chips.rockchip import logs

TEXT = """(float[1,8,16,16] x) => (float[1,8,16,16] y) {
    [first] a = Conv(x, w)  [activation] r = Relu(a)  [wave] s = Sin(r)  [last] y = Conv(s, w) }"""
# What rknn-toolkit2 2.5.0 prints for that model, with its runs of spaces and dashes shortened.
LOG = r"""
D RKNN: [07:45:02.088]     Network Layer Information Table
D RKNN: [07:45:02.088] --------
D RKNN: [07:45:02.088] ID   OpType  DataType Target InputShape  OutputShape  Cycles(DDR/NPU/Total)  RW(KB)  FullName
D RKNN: [07:45:02.088] --------
D RKNN: [07:45:02.088] 0    InputOperator  FLOAT16  CPU  \  (1,8,16,16)  0/0/0  0  InputOperator:x
D RKNN: [07:45:02.088] 1    ConvRelu  FLOAT16  NPU  (1,8,16,16),(8,8,1,1)  (1,8,16,16)  352/512/512  4  Conv:first
D RKNN: [07:45:02.088] 2    Sin  FLOAT16  CPU  (1,8,16,16)  (1,8,16,16)  0/0/0  4  Sin:wave
D RKNN: [07:45:02.088] 3    Conv  FLOAT16  NPU  (1,8,16,16),(8,8,1,1)  (1,8,16,16)  525/512/525  4  Conv:last
D RKNN: [07:45:02.088] 4    OutputOperator  FLOAT16  CPU  (1,8,16,16)  \  0/0/0  8  OutputOperator:y
D RKNN: [07:45:02.088] --------
"""
TOOLKIT = """
import os, pathlib, onnx, onnxruntime

class RKNN:
    def __init__(self, verbose): pass
    def config(self, target_platform): pass
    def release(self): pass
    def init_runtime(self, target): pass

    def load_onnx(self, model):
        self.model = onnx.load(model)
        if (opset := self.model.opset_import[0].version) > 19:
            raise ValueError(f"Traceback (most recent call last):\\nValueError: Unsupport onnx opset {opset}, need <= 19!")
        if any(node.op_type == "Cos" for node in self.model.graph.node):
            os._exit(9)

    def build(self, do_quantization, dataset):
        self.samples = len(open(dataset).readlines()) if do_quantization else 0
        log = pathlib.Path(__file__).with_name("recorded.log").read_text()
        for old, node in zip(["first", "activation", "wave", "last"], self.model.graph.node):
            log = log.replace(":" + old, ":" + node.name)
        print(log)

    def export_rknn(self, path):
        pathlib.Path(path).write_text(f"calibrated on {self.samples}")

    def inference(self, arrays, data_format):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), arrays)})
"""


def model(text=TEXT, opset=17):
    return parse(text, opset, w=(8, 8, 1, 1))


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    (package := tmp_path / "site" / "rknn").mkdir(parents=True)
    (package / "api.py").write_text(TOOLKIT)
    (package / "recorded.log").write_text(LOG)
    (info := tmp_path / "site" / "rknn_toolkit2-2.5.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: rknn-toolkit2\nVersion: 2.5.0\n")
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nORT_DISABLE_TELEMETRY=1 PYTHONPATH="{package.parent}" exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setenv("RKNN_PYTHON", str(python))


def test_the_log_gives_cycles_traffic_and_what_is_on_the_cpu():
    layers = logs.layers_in(LOG)
    assert (sum(layer.cycles for layer in layers), logs.traffic_of(layers)) == (1037, 12 * 1024)
    assert logs.offload_of(layers) == (1, 2, 0)


def test_measure_speaks_in_the_users_names(toolkit):
    (row,) = layoutopt.measure(model(), on="RKNN:RK3588").tried
    assert (row.cost, row.traffic, [node.name for node in row.refused]) == (1037, 12 * 1024, ["wave"]) and row.snr > 60


def test_an_opset_is_blamed_on_no_node(toolkit):
    with pytest.raises(CannotMeasureError, match="opset 20, and the compiler takes 19") as caught:
        layoutopt.measure(model(opset=20), on="rknn:rk3588")
    assert caught.value.measurement.tried[0].fails_at is None


def test_a_crash_is_traced_to_its_node(toolkit):
    with pytest.raises(CannotMeasureError, match=r"fails at Cos `wave`, which makes \[1, 8, 16, 16\]"):
        layoutopt.measure(model(TEXT.replace("Sin", "Cos")), on="rknn:rk3588")


def test_compile_hands_the_samples_to_the_vendors_quantiser(toolkit, tmp_path):
    onnx.save(model(), tmp_path / "in.onnx")
    samples = {"x": np.random.default_rng(0).random((3, 1, 8, 16, 16), np.float32)}
    compiled = layoutopt.compile(tmp_path / "in.onnx", tmp_path / "app.rknn", on="rknn:rk3576", calibration=samples)
    assert (tmp_path / "app.rknn").read_text() == "calibrated on 3" and "load_rknn" in compiled.loading


def test_a_missing_interpreter_is_named(monkeypatch):
    monkeypatch.setenv("RKNN_PYTHON", "/nowhere/python")
    with pytest.raises(UsageError, match="RKNN_PYTHON is `/nowhere/python`"):
        layoutopt.measure(model(), on="rknn:rk3588")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "opset=20 x[1,4,8] W[8,8]: g = Gelu(x)  y = MatMul(g, W)",
            {"Div": 1, "Erf": 1, "Add": 1, "Mul": 2, "MatMul": 1},
        ),
        ("x[1,64] A[9,64] B[9,64]: p = Gemm<transB=1>(x, A)  q = Gemm<transB=1>(x, B)  y = Add(p, q)", {"Gemm": 1}),
        (
            "x[1,8,16]: n = ReduceL2(x, [-1])  c = Clip(n, 1e-12)  e = Expand(c, [1,8,16])  y = Div(x, e)",
            {"LpNormalization": 1},
        ),
    ],
)
def test_it_writes_what_the_compiler_fuses_and_survives(text, expected):
    result = optimise(examples.read(text).model(), left=0, target="rknn")
    assert operators(result) == expected and result.opset_import[0].version <= 19


def test_gather_elements_counts_its_axis_from_the_front():
    result = optimise(examples.read("x[2,3]: y = GatherElements<axis=-1>(x, [[0,2],[1,1]])").model(), target="rknn")
    assert [attribute.i for attribute in result.graph.node[0].attribute] == [1]
