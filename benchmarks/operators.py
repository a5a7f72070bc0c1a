"""Holds the qnn profile's table of operators against Qualcomm's compiler and emulator, and tries the lowerings.

Each probe runs on values of five sizes, and is right if the worst reaches 30 dB. Prints each probe that the profile
takes though the chip does not compute it rightly, and each whose result is wrong or not wholly on the chip. Needs the
extra qnn.
"""

import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import console
import onnx
import probes

import layoutopt
from layoutopt.chips.finding import find_runtime
from layoutopt.files import Source
from layoutopt.runtimes.computing import Computed, computer
from layoutopt.runtimes.protocol import RunFailure
from layoutopt.runtimes.reference import REFERENCE, RunError

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import magnitudes

AS_IT_IS = layoutopt.Target.load("qnn", optimise=False, channels_last=[])
RIGHT, LEAST_DB = "right", 30


def verdict(model: onnx.ModelProto, feeds: list[Any], wanted: list[Any], compute: Callable[..., Computed]) -> str:
    try:
        found = compute(model, feeds)
    except RunFailure:
        return "fails"
    decibels = dict(zip(magnitudes.SIZES, map(magnitudes.decibels, wanted, found.outputs), strict=True))
    if wrong := [f"{size} {db} dB" for size, db in decibels.items() if db < LEAST_DB]:
        return f"wrong: {', '.join(wrong)}"
    return "on the CPU" if found.offload.on_cpu else RIGHT


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--chip", default="v73")
    args = parser.parse_args()
    console.print_versions("onnxruntime-qnn")
    console.print_header("probe", "profile takes it", "as it is", "the result")
    before, after = Counter[str](), Counter[str]()
    with computer(find_runtime(f"qnn:{args.chip}"), seconds=60) as compute:
        for model, bounds in probes.all_probes():
            if args.operators and model.graph.node[0].op_type not in args.operators:
                continue
            feeds = [magnitudes.draw(model, size, bounds) for size in magnitudes.SIZES]
            try:
                wanted = list(map(REFERENCE.load(Source(model)).run, feeds))
            except RunError:
                continue
            is_taken = not layoutopt.optimize(model, target=AS_IT_IS, verify=False).report.refused
            result = layoutopt.optimize(model, target="qnn", verify=False).model
            old = verdict(model, feeds, wanted, compute)
            new = old if result.graph.node == model.graph.node else verdict(result, feeds, wanted, compute)
            before[old.split(":")[0]] += 1
            after[new.split(":")[0]] += 1
            if new != RIGHT or (is_taken and old != RIGHT):
                console.print_row(model.graph.name, is_taken, old, new)
    print(f"\nOf {before.total()} probes, before and after --target qnn:")
    for kind in before | after:
        print(f"{kind}: {before[kind]}, {after[kind]}")


if __name__ == "__main__":
    main()
