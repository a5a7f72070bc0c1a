"""Reads what Rockchip's compiler prints: its table of layers, and why it gives up."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from layoutopt.runtimes.protocol import Kernel, Offload, Profile, Reason

_TABLE = "Network Layer Information Table"
_ROW = re.compile(r"\] \d+ +(\w+) +\w+ +(CPU|NPU|GPU) +\S+ +\S+ +\d+/\d+/(\d+) +(\d+) +\w+:(.*?)\s*$", re.MULTILINE)
_DECORATION = re.compile(r"\x1b\[[\d;]*m|\b[DIWE] RKNN: \[[\d:.]+\] ")
_INPUT, _OUTPUT = "InputOperator", "OutputOperator"
_ALWAYS_ON_THE_CPU = ("Reshape", "Gather")
"""The compiler puts such Reshapes at the ends of most models, and looks up every embedding there."""
_REFUSED = Reason(
    "the NPU has no kernel for this operator at these types, sizes or attributes",
    "`optimize --target rknn` writes an exact form where there is one; else replace it in the model's code",
)


class Layer(NamedTuple):
    kernel: Kernel
    is_on_npu: bool
    cycles: int
    traffic: int
    """In bytes."""


def layers_in(log: str) -> list[Layer]:
    """In running order. The compiler may try several times, and the last table holds."""
    if not (rows := _ROW.findall(log.rpartition(_TABLE)[2])):
        raise ValueError("the compiler lists no layers; rknn-toolkit2 2.5 does")
    return [Layer(Kernel(name, kind), on == "NPU", int(cycles), 1024 * int(kb)) for kind, on, cycles, kb, name in rows]


def inputs_of(layers: Sequence[Layer]) -> set[str]:
    return {layer.kernel.name for layer in layers if layer.kernel.op_type == _INPUT}


def traffic_of(layers: Sequence[Layer]) -> int:
    return sum(layer.traffic for layer in layers if layer.kernel.op_type not in (_INPUT, _OUTPUT))


def offload_of(layers: Sequence[Layer]) -> Offload:
    places = [layer.is_on_npu for layer in layers if layer.is_on_npu or _is_refused(layer)]
    return Offload(places.count(False), sum(is_on_npu for is_on_npu, _ in groupby(places)))


def profile_of(layers: Sequence[Layer]) -> Profile:
    cycles = sum((Counter({layer.kernel: layer.cycles}) for layer in layers), Counter[Kernel]())
    return Profile(dict(cycles), {layer.kernel: _REFUSED for layer in layers if _is_refused(layer)})


def _is_refused(layer: Layer) -> bool:
    return not layer.is_on_npu and layer.kernel.op_type not in (_INPUT, _OUTPUT, *_ALWAYS_ON_THE_CPU)


def complaint(log: str) -> str:
    """Its last words before a crash, unless they only tell its progress."""
    last = log.strip().rpartition("\n")[2]
    return "" if re.match(r"[DI] ", last) else " ".join(_DECORATION.sub("", last).split())


def in_plain_words(error: str) -> str:
    """The toolkit's exceptions hold a whole traceback, which ends with the cause."""
    cause = " ".join(re.split(r"(?m)^\w*(?:Error|Exception): ", _DECORATION.sub("", error))[-1].split())
    if opset := re.match(r"Unsupport onnx opset (\d+), need <= (\d+)", cause):
        return f"it has opset {opset[1]}, and the compiler takes {opset[2]} at most"
    return cause
