"""What the page says of a runtime's figures."""

from dataclasses import replace

from test_page import parse, text

from layoutopt import Measurement, Reading
from layoutopt.report.gains import gains
from layoutopt.report.nodes import NodeCost, Refusal
from layoutopt.report.page import render_measurement


def reading(name, costs, forms=None, on_cpu=()):
    total, ranked = sum(costs.values()), sorted(costs.items(), key=lambda pair: -pair[1])
    nodes = [NodeCost(node, "Conv", (1, 8), None, c, c / total, (forms or {}).get(node, ())) for node, c in ranked]
    refused = [Refusal(node, "Det", None, None, "it has no `Det`", "replace it") for node in on_cpu]
    return Reading(name, total, None, True, None, len(on_cpu), 1, 0, None, tuple(nodes), tuple(refused))


def page_of(*readings):
    return parse(render_measurement(Measurement("npu", "cycles", readings, {}, ())))


def test_the_tree_opens_at_the_dearest_node_though_another_module_costs_more():
    page = page_of(reading("m", {"embed/table/gather": 480, **{f"layers/{n}/conv": 130 for n in range(4)}}))
    opened = [branch.findtext("summary/span/code") for branch in page.iter("details") if "open" in branch.attrib]
    assert opened == ["embed.table"]


def test_a_module_says_how_many_of_its_nodes_are_on_the_cpu():
    page = page_of(reading("m", {"head/a": 5, "head/b": 7}, on_cpu=["head/c"]))
    assert [text(mark) for mark in page.iter("strong")] == ["1 node on the CPU", "on the CPU"]
    assert "`" not in text(page.find("body"))


def test_a_node_that_was_fused_says_so():
    page = page_of(reading("a", {"m/conv": 5, "m/relu": 7}), reading("b", {"m/conv": 6}))
    (row,) = (row for row in page.findall(".//div[@class='row']") if "m/relu" in text(row))
    assert [text(bar) for bar in row[1]] == ["7 cycles", "no cost of its own"]


def test_the_gains_add_up_and_each_row_has_one_form():
    before = reading("a", {"a": 90_001, "b": 30_000, "c": 5_000}, on_cpu=["d"])
    forms = {"a": ("x", "y", "z"), "b": ("x",), "d": ("lowered",)}
    after = reading("b", {"a": 10_000, "b": 0, "c": 4_000, "d": 700}, forms)
    rows = gains(before, after)
    assert [(row.form, row.was_on_cpu) for row in rows] == [
        ("x", False),
        ("y", False),
        ("z", False),
        ("lowered", True),
        (None, False),
    ]
    assert rows[0][1:3] == (60_000, 3_333)
    assert (sum(row.before for row in rows), sum(row.after for row in rows)) == (before.cost, after.cost)
    assert gains(before, replace(after, nodes=None)) == []
