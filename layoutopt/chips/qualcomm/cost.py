"""A model of the chip's cycles: the kernels that nodes take, counted in a few measures, times fitted weights.

benchmarks/fit_cycles.py fits `weights.json` to the compiler's estimates. A profile's `[cycles]` overrides single ones.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from layoutopt.chips.qualcomm import fusing, tiles
from layoutopt.chips.qualcomm.tiles import CHANNELS, MOVES, Sizes, Work, amounts, is_image, sizes_of, tiles_in
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import standard_operator
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.rules.registry import is_pointwise
from layoutopt.shapes.contents import slices

WEIGHTS: dict[str, float] = json.loads(Path(__file__).with_name("weights.json").read_text())
_PRODUCTS_A_CYCLE, _ELEMENTS_A_CYCLE, _WEIGHTS_A_CYCLE = 1300, 64, 40
"""The best rates that the compiler shows."""
_WIDEST_NORM = 256
_BY_OPERATOR = {
    **dict.fromkeys(["GlobalMaxPool", "ReduceMin", "ReduceL2", "ScatterND"], "slow"),
    **{"GlobalAveragePool": "global_pool", "MaxPool": "pool", "LpNormalization": "unit_norm"},
    **{"SpaceToDepth": "blocks", "DepthToSpace": "blocks", "Expand": "expand", "Tile": "expand"},
}


def cycles(nodes: Iterable[Node], overrides: Mapping[str, float], results: Iterable[Value] = ()) -> float:
    """`results` are handed to the CPU."""
    found = measures(nodes, results)
    return sum(overrides.get(name, WEIGHTS.get(name, 0)) * amount for name, amount in found.items())


def floor(node: Node) -> float:
    """The cycles that no spelling can go below, by the node's products and the elements that it must touch."""
    if not _is_at_work(node) or node.is_a(*MOVES):
        return 0
    made, products, weights = math.prod(sizes_of(node.result)), 0, 0
    if node.op_type.startswith(("Conv", "MatMul", "Gemm")) and node.input(1):
        first, second = sizes_of(node.operand()), sizes_of(node.operand(1))
        depth = math.prod(second[1:]) if node.op_type.startswith("Conv") else first[-1]
        products = depth * (math.prod(first) if node.op_type.startswith("ConvTranspose") else made)
        weights = sum(math.prod(sizes_of(value)) for value in node.inputs if value and not value.varies)
    read = 0 if node.is_a("Gather", "Slice") else sum(math.prod(sizes_of(v)) for v in node.inputs if v and v.varies)
    return max(products / _PRODUCTS_A_CYCLE, weights / _WEIGHTS_A_CYCLE, (made + read) / _ELEMENTS_A_CYCLE)


def measures(nodes: Iterable[Node], results: Iterable[Value] = ()) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    arrivals = {tiles.arrival(value, None, False): 1 for value in results if value.varies and not value.container}

    def count(work: Iterable[Work], runs: int) -> None:
        for kind, found in work:
            for measure, amount in found.items():
                total[f"{kind}.{measure}"] += amount * runs

    for node in nodes:
        if _is_at_work(node) and not node.is_a(*MOVES):
            is_turned, rank = tiles.runs_turned(node), len(node.operand().shape or ())
            operator = (node.domain == CHANNELS_LAST and standard_operator(node)) or node
            count(_work_of(operator, is_turned), node.scope.runs)
            for value in filter(None, node.inputs):
                if value.varies and not value.container:
                    arrivals[tiles.arrival(value, node, is_turned and len(value.shape or ()) >= rank)] = node.scope.runs
    for way, runs in arrivals.items():
        count(tiles.work_to_bring(way), runs)
    return total


def _is_at_work(node: Node) -> bool:
    return bool(node.input(0) and any(node.outputs[:1]) and node.result.varies and not node.result.container)


def _work_of(node: Node, is_turned: bool) -> Iterator[Work]:
    old, new = sizes_of(node.operand(), is_turned), sizes_of(node.result, is_turned)
    if node.is_a("Conv", "ConvTranspose") and len(sizes_of(node.operand(1))) > 2:
        yield from _conv(node, old, new)
    elif node.is_a("MatMul", "Gemm"):
        yield from _product(node, old, new)
    elif node.is_a("Slice", "Split", "Concat", "Pad"):
        yield (copy := _copy(node, old, new, is_turned))
        if copy[0] == "join_channels" and len(new) == 3 and new[0] > 1 and new[1] <= CHANNELS:
            yield "short_join", {"calls": 1}  # on v81, up to ten times as slow as the attention around it
        if node.is_a("Concat") and is_turned:
            yield from _join_left_channels_first(node, new)
    elif node.op_type.startswith("Reduce") and node.op_type not in _BY_OPERATOR:
        yield _reduction(node, old, new), amounts(old) | {"rows": math.prod(new[:-1])}
    elif is_pointwise(node):
        yield from _pointwise(node, new, is_turned)
    elif node.is_a("Gather"):
        is_inner = node.attributes.get("axis", 0) % len(old) > len(old) - 3 or is_image(old)
        yield "look_up" if not node.operand().varies else "pick_inner" if is_inner else "pick", amounts(new)
    else:
        kind = _kind(node, old, new)
        yield kind, amounts(old, new) | {"rows": math.prod(old[:-1])}
        if (
            kind == "unit_norm"
            and not (is_turned or is_image(old))
            and (node.attributes.get("axis", -1) + 1) % len(old)
        ):
            yield "unit_norm_off_axis", amounts(old)
        if kind == "global_pool" and old[-1] % CHANNELS:
            yield "ragged_pool", amounts(old)
    if max(math.prod(sizes[:-4]) for sizes in (old, new)) > 1 and not node.is_a("Conv", "ConvTranspose"):
        yield "deep", amounts(old, new) | {"batches": max(math.prod(sizes[:-3]) for sizes in (old, new))}


def _pointwise(node: Node, new: Sizes, is_turned: bool) -> Iterator[Work]:
    kind, found = fusing.pointwise_kind(node), amounts(new)
    yield kind + "_list" * (kind in ("scale", "scalar", "shift") and not is_image(new)), found
    if node.is_a("Div") and node.operand(1).varies:
        yield "root", amounts(sizes_of(node.operand(1), is_turned))
    if kind == "sum" and tiles.has_long_rows(new):
        yield "long_sum", found
    if kind == "bound" and (rows := fusing.rows_of_a_thin_piece(node.operand())):
        yield "thin_bound", {"rows": rows}
    if not kind.startswith("fused"):
        if not is_image(new):
            yield "pointwise_ragged" if math.prod(new[:-1]) % tiles.ROWS else "pointwise_list", found
        if not node.operand().varies:
            yield "constant_first", found
        if fusing.reads_flat_data(node):
            yield "pointwise_flat", found


def _join_left_channels_first(concat: Node, new: Sizes) -> Iterator[Work]:
    """The provider does so where an operand comes from a Reshape, or is an input, which then needs no Transpose."""
    if any(map(_is_recut, concat.inputs)):
        yield "mixed_join", amounts(sizes_of(concat.result))
    elif any(value and value.varies and not value.producer for value in concat.inputs):
        yield "input_join", amounts(new)


def _is_recut(value: Value | None) -> bool:
    return bool(value and value.producer and value.producer.is_a(*RESHAPES))


def _conv(node: Node, old: Sizes, new: Sizes) -> Iterator[Work]:
    get, (width, depth, *kernel) = node.attributes.get, sizes_of(node.operand(1))
    groups, is_transposed = get("group", 1), node.is_a("ConvTranspose")
    per_tile = math.prod(kernel) * math.ceil((width // groups if is_transposed else depth) / CHANNELS)
    stride, dilation = (max(get(name, [1]), default=1) for name in ("strides", "dilations"))
    is_thin = old[-1] < CHANNELS // 2
    is_quick = stride == 2 and is_thin and fusing.arrives_channels_last(node.operand(), old[-1])
    if groups == 1 and not is_transposed and (stride > 2 or is_quick):  # blocks of pixels become channels
        per_tile = math.prod(-(-size // stride) for size in kernel) * -(-depth * stride ** len(kernel) // CHANNELS)
    products = per_tile * (tiles_in((*old[:-1], new[-1])) if is_transposed else tiles_in(new))
    found = amounts(old, new) | {"products": products, "weights": per_tile * math.ceil(new[-1] / CHANNELS)}
    kind = "conv" if groups == 1 else "depthwise" if depth == 1 else "grouped"
    yield "conv_transpose" if is_transposed else "conv_3d" if len(kernel) > 2 else kind, found
    thin = "_thin" * (depth <= CHANNELS or max(kernel) > CHANNELS)
    if kind == "grouped" and (new[-1] % CHANNELS or CHANNELS % depth):
        yield "ragged_groups" if CHANNELS % depth == 0 else "odd_groups", found
    if is_transposed:
        return
    if max(kernel) > tiles.LONGEST_KERNEL * stride or (max(kernel) > tiles.LONGEST_KERNEL + 2 and depth == 1):
        yield (
            f"long_kernel{thin}",
            found | {"reach": tiles_in(new) * max(kernel), "span": found["weights"] * max(kernel)},
        )
    elif dilation > 1:
        yield f"dilated{thin}", found | {"overlong": found["elements"] * tiles.has_long_rows(new)}
    if kernel[-1] > 1 and not is_image(old):
        yield f"line{thin}" if stride == 1 else "strided_line", found
    if stride > 1 and not is_quick:
        yield ("patches" if stride >= max(kernel) else "strided") + "_thin" * is_thin, found
        if stride > 2 and is_thin and any(get("pads", ())):
            yield "padded_stem", found
    if stride > 1 and dilation > 1 and len(kernel) == 2:
        yield "strided_dilated", found


def _product(node: Node, old: Sizes, new: Sizes) -> Iterator[Work]:
    """The second operand is the matrix unit's weight. One that is computed has to be packed first."""
    second, batches = node.operand(1), math.prod(sizes_of(node.operand(1))[:-2])
    depth = math.ceil(old[0 if node.attributes.get("transA") else -1] / CHANNELS)
    rows = math.prod(new[:-1]) // batches
    shape = new if batches == 1 else (rows, new[-1])
    weights = batches * depth * math.ceil(new[-1] / CHANNELS)
    found = amounts(old, new) | {"products": batches * tiles_in(shape) * depth, "weights": weights}
    yield "linear" if not second.varies else "product" if node.operand().varies else "weight_first", found
    if not is_image(new) and max(old[-1], new[-1]) < CHANNELS:
        yield "thin_list", amounts(new)
    if batches > 1:
        yield "batched" if len(new) > 3 else "batched_list", found | {"calls": batches}
    if not is_image(new) and rows % tiles.ROWS and rows > 1:
        yield "ragged_list", amounts(old, new)


def _copy(node: Node, old: Sizes, new: Sizes, is_turned: bool) -> Work:
    if node.is_a("Pad") and node.attributes.get("mode", "constant") != "constant":
        return "mirror", amounts(new)
    if node.is_a("Slice") and any(step != 1 for *_, step in slices(node) or ()):
        return "strided_copy", amounts(old, new)
    pieces = [sizes_of(v, is_turned) for v in (node.inputs if node.is_a("Concat") else node.outputs) if v]
    found = amounts(*pieces) | {"pieces": len(pieces)}
    if old[-1] == new[-1]:
        return "copy_batches" if old[-3:] == new[-3:] else "copy" if is_image(new) else "copy_list", found
    ranges = (node.is_a("Slice") and slices(node)) or ()
    ends = [sizes[-1] for sizes in pieces[:-1]] + [start for _, start, *_ in ranges]
    is_whole = all(isinstance(end, int) and end % CHANNELS == 0 for end in ends)
    return ("join" if node.is_a("Concat", "Pad") else "cut") + ("_tiles" if is_whole else "_channels"), found


def _reduction(node: Node, old: Sizes, new: Sizes) -> str:
    if new[-1] != old[-1]:
        return "sum_channels" if node.is_a("ReduceSum") else "reduce_channels"
    return "reduce_few" if math.prod(old) <= tiles.ROWS * math.prod(new) else "reduce"


def _kind(node: Node, old: Sizes, new: Sizes) -> str:
    get = node.attributes.get
    match node.op_type:
        case "LayerNormalization" | "RMSNormalization":
            return "wide_norm" if new[-1] > _WIDEST_NORM else "odd_norm" if new[-1] % CHANNELS else "norm"
        case "Softmax" | "LogSoftmax":
            return "softmax" if get("axis", -1) in (-1, len(old) - 1) else "off_axis"
        case "InstanceNormalization":
            return "instance_norm" if len(old) > 3 or node.fed_by(*MOVES) else "line_norm"
        case "BatchNormalization":
            return "fused" if fusing.follows_a_conv(node) else "batch_norm"
        case "AveragePool":
            return "padded_pool" if any(get("pads", ())) and not get("count_include_pad") else "pool"
        case "Resize" | "Upsample":
            is_even = all(after % before == 0 for before, after in zip(old, new, strict=False))
            is_plain = node.is_a("Upsample") or get("coordinate_transformation_mode") == "asymmetric"
            repeat = "uneven_repeat" if not is_even else "repeat" if is_plain else "centred_repeat"
            return "interpolate" if get("mode", "nearest") != "nearest" else repeat
    return _BY_OPERATOR.get(node.op_type, "other")
