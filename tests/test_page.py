"""The HTML report: what it says, what it draws, and that it stays small."""

import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import onnx
import pytest
from onnx import TensorProto, helper
from sampling import scaled

import layoutopt
from layoutopt import files, pipeline
from layoutopt.report.page import render_page
from layoutopt.report.page.folding import MAX_ARROW_LENGTH, MAX_BOXES, arrows, fold
from layoutopt.report.page.layouts import REGROUPED, UNCHANGED, change_of
from layoutopt.report.page.placement import BOX_WIDTH, place
from layoutopt.report.page.steps import steps_before
from layoutopt.report.page.tables import MAX_ROWS
from layoutopt.report.reasons import Remaining
from layoutopt.verification import Verification
from layoutopt_cli.main import run

MODELS = Path(__file__).parents[1] / "models"
SAMPLE = MODELS / "channels_last.onnx"


def parse(page: str) -> Element:
    """But for <meta>, the page is well-formed XML, so a strict parser notices any name that broke out."""
    return fromstring(re.sub("<meta [^>]*>", "", page.removeprefix("<!DOCTYPE html>")))


def text(element: Element) -> str:
    return "".join(element.itertext())


def boxes(picture: Element, kind: str) -> list[Element]:
    return [box for box in picture.iter("g") if kind in box.attrib["class"].split()]


def graph_of(model):
    return pipeline.read_graph(files.load(model), pipeline.Options(layoutopt.Target()))


def model_of(nodes) -> onnx.ModelProto:
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2])] for name in ("t0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "test", *ports)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def chain(op_types) -> onnx.ModelProto:
    return model_of([helper.make_node(op, [f"t{i}"], [f"t{i + 1}"]) for i, op in enumerate(op_types)])


@pytest.fixture
def explained(tmp_path):
    def explain(model, **options):
        report = layoutopt.explain(model, html=tmp_path / "page.html", **options)
        return parse((tmp_path / "page.html").read_text(encoding="utf-8")), report

    return explain


@pytest.fixture(scope="module")
def report():
    return layoutopt.explain(SAMPLE)


@pytest.mark.parametrize("command", ["optimize", "explain"])
def test_both_commands_write_a_page_that_needs_nothing_else(command, tmp_path):
    output = [str(tmp_path / "out.onnx")] if command == "optimize" else []
    assert run([command, str(SAMPLE), *output, "--report", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(r"://|<script|<link|src=|href=|url\(|@import", page)
    assert ("verified" in page.lower()) == (command == "optimize")
    assert parse(page).findtext(".//h1") == SAMPLE.name


@pytest.mark.parametrize("target", ["onnx", "nchw", "nhwc", "qnn"])
@pytest.mark.parametrize("sample", ["channels_last", "attention", "quantised"])
def test_pictures_and_table_agree_with_the_figures(sample, target, explained):
    page, report = explained(MODELS / f"{sample}.onnx", target=target)
    before, after = page.iter("svg")
    assert len(boxes(before, "removed") + boxes(before, "remaining")) == report.before.transposes
    assert len(boxes(after, "wrapper")) == report.after.wrapper_transposes
    assert len(boxes(after, "remaining") + boxes(after, "wrapper")) == report.after.transposes
    assert sum(int(text(row[0])) for row in page.findall(".//*[@class='reasons']/tbody/tr")) == report.after.transposes
    moved = report.before.net_bytes, report.after.net_bytes
    assert ("{:,} → {:,}".format(*moved) in text(page)) == any(moved)
    assert all(hint.change in text(page) for hint in report.hints)


def test_tensors_are_coloured_by_layout(explained):
    page, _ = explained(SAMPLE)
    colours = {text(key): key[0].attrib["class"] for key in page.iter("span")}
    before, after = page.iter("svg")
    assert any("Add: residual" in text(box) for box in boxes(before, colours["NHWC"]))
    assert any("Add: residual" in text(box) for box in boxes(after, colours["NCHW"]))
    assert [box.findall("text")[-1].text for box in boxes(before, "remaining")] == ["stem_in"]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("x", UNCHANGED),
        ("y__pv10", UNCHANGED),
        ("image", "permuted [0, 2, 1]"),
        ("x__pv0312_2", "permuted [0, 3, 1, 2]"),
        ("x__pv0231__pv0312", UNCHANGED),
        ("x__pv102__pv021", "permuted [1, 2, 0]"),
        ("x__pv10__pv021", REGROUPED),
        ("x__pv10of6x56", REGROUPED),
        ("x__pv", REGROUPED),
    ],
)
def test_marks_are_read_back_to_the_original(name, layout):
    assert change_of(name, {"x", "y__pv10", "image"}, {"image": (0, 2, 1)}) == layout


def test_an_inconclusive_check_is_not_called_verified(report):
    graph = graph_of(SAMPLE)
    page = render_page("m", graph, graph, replace(report, verification=Verification(agree=True, verified=False)))
    assert "Inconclusive" in page
    assert "verified" not in page.lower()


def test_names_are_text(explained):
    name = "</title></svg><script>'\"&amp;\x00\x1b\n\u202e"
    model = chain(["Transpose", "Relu"])
    model.graph.name = model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = name
    page, _ = explained(model)
    shown = "</title></svg><script>'\"&amp;\\x00\\x1b\\n\\u202e"
    assert page.findtext(".//h1") == shown
    assert shown in text(page.find(".//svg"))
    assert shown in text(page.find(".//table"))
    assert page.find(".//script") is None


def test_only_the_time_differs_between_runs(explained):
    pages = [explained(MODELS / "attention.onnx")[0] for _ in range(3)]
    contents = {repr([(e.attrib, e.text, e.tail) for e in page.iter() if e.tag != "footer"]) for page in pages}
    assert len(contents) == 1


def test_subgraphs_are_drawn_and_shape_arithmetic_is_not():
    graph = graph_of(
        onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20]>
        main (float[N, 3] x, bool flag) => (float[N, 3] y) {
            sizes = Shape(x)
            zeros = ConstantOfShape(sizes)
            y = If(flag) <
                then_branch = yes () => (float[N, 3] a) { a = Add(x, zeros) },
                else_branch = no () => (float[N, 3] b) { b = Neg(x) }
            >
        }""")
    )
    flow = {step.label: [source.label for source in step.sources] for step in steps_before(graph, graph)}
    assert flow == {"input": [], "Add": ["input"], "Neg": ["input"], "If": ["input", "Add", "Neg"], "output": ["If"]}


def test_a_stretch_in_one_layout_is_one_box():
    graph = graph_of(chain(["Relu"] * 30 + ["Transpose"] + ["Neg"] * 20))
    assert [len(box.steps) for box in fold(steps_before(graph, graph))] == [1, 30, 1, 20, 1]


def test_a_long_chain_gives_a_small_page(report):
    pairs = scaled(25_000, 5)
    graph = graph_of(chain(["Transpose", "Relu"] * pairs))
    remaining = tuple(Remaining(f"t{size}", (1, 0), size, "a reason") for size in range(pairs))
    page = render_page("chain", graph, graph, replace(report, remaining=remaining))
    assert len(page) < 100_000
    assert f"{pairs - 1} more like the above" in page
    assert f"And {pairs - MAX_ROWS} more rows" in page


def test_a_tangle_without_repeats_is_cut_down_and_loses_no_step():
    nodes = []
    for index in range(0, 3000, 2):
        nodes.append(helper.make_node("Transpose", [f"t{index}"], [f"t{index + 1}"]))
        op_type = ("Add", "Mul")[index.bit_count() % 2] if index % 166 else "Sub"
        nodes.append(helper.make_node(op_type, [f"t{index + 1}", f"t{index // 2}"], [f"t{index + 2}"]))
    graph = graph_of(model_of(nodes))
    steps = steps_before(graph, graph)
    folded = fold(steps)
    assert len(folded) <= MAX_BOXES
    assert sum(len(box.steps) for box in folded) == len(steps)
    assert all(start < end for start, end in arrows(folded))
    assert sum(end - start for start, end in arrows(folded)) <= MAX_ARROW_LENGTH


def test_boxes_never_overlap_and_arrows_join_their_ends():
    edges = [(0, 1), (0, 2), (0, 3), (1, 4), (2, 4), (3, 4), (0, 4), (6, 7), (7, 8), (6, 8)]
    centres, routes, width, height = place(9, edges)
    assert all(a.y != b.y or abs(a.x - b.x) > BOX_WIDTH for a, b in combinations(centres.values(), 2))
    assert all(0 < centres[box].x < width and 0 < centres[box].y < height for box in range(9))
    assert all((routes[a, b][0], routes[a, b][-1]) == (centres[a], centres[b]) for a, b in edges)
