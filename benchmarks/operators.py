"""Holds the qnn profile's table of operators against Qualcomm's compiler, and tries the lowering of what it refuses.

Prints each probe on which the two differ, and each whose result is not wholly on the chip. Needs the extra qnn.
"""

import console
import onnx
import probes

import layoutopt
from layoutopt.chips.finding import find_runtime
from layoutopt.files import Draft, Source
from layoutopt.search.arena import Arena, arena_for

AS_IT_IS = layoutopt.Target.load("qnn", optimise=False, channels_last=[])


def is_whole(model: onnx.ModelProto, arena: Arena) -> bool:
    trial = arena.try_out(Draft.of(Source(model)))
    return trial.cost is not None and not trial.offload.on_cpu


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--chip", default="v73")
    args = parser.parse_args()
    console.print_versions("onnxruntime-qnn")
    models = [m for m in probes.all_probes() if not args.operators or m.graph.node[0].op_type in args.operators]
    console.print_header("probe", "profile takes it", "compiler takes it", "compiler takes the result")
    agreed = taken = whole = 0
    with arena_for(find_runtime(f"qnn:{args.chip}"), time_limit=60) as arena:
        for model in models:
            is_expected, is_taken = not layoutopt.explain(model, target=AS_IT_IS).refused, is_whole(model, arena)
            result_is_whole = is_whole(layoutopt.optimize(model, target="qnn", verify=False).model, arena)
            agreed, taken, whole = agreed + (is_expected == is_taken), taken + is_taken, whole + result_is_whole
            if is_expected != is_taken or not result_is_whole:
                console.print_row(model.graph.name, is_expected, is_taken, result_is_whole)
    print(
        f"\nOf {len(models)} probes the profile foretells {agreed}. Wholly on the chip: {taken} before, {whole} after."
    )


if __name__ == "__main__":
    main()
