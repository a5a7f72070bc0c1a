"""Fits the `[cycles]` of the qnn profile to Qualcomm's compiler, and gives the error on blocks that it did not see.

The blocks are generated, and each costs the mean of both chips.
 The fit is a non-negative least squares of relative errors. Needs the extras qnn and bench.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import blocks
import console
import numpy as np
import onnx
from scipy.optimize import nnls

import layoutopt
from layoutopt import pipeline
from layoutopt.chips.finding import find_runtime
from layoutopt.chips.qualcomm.cost import WEIGHTS, measures
from layoutopt.files import Draft, Source
from layoutopt.passes.layouts import cancel_as_the_runtime_does
from layoutopt.passes.runner import Options, Pass, Work
from layoutopt.passes.wrappers import wrap
from layoutopt.search.arena import arena_for

PROFILE = Path(layoutopt.__file__).parent / "targets" / "qnn.toml"
CHIPS, ROUNDS = ("v73", "v81"), 20


def measures_of(model: onnx.ModelProto) -> list[float]:
    """Of the graph as the compiler gets it. The last one stands for taking in the input and giving out the result."""
    options = Options(layoutopt.Target.load("qnn"))
    work = Work(pipeline.read_graph(Source(model), options), options)
    for step in (wrap, cancel_as_the_runtime_does, lambda work: False):
        Pass(step)(work)
    found = measures(work.graph.main.all_nodes())
    return [*(found[name] for name in WEIGHTS), 1]


def estimates(chip: str, models: list[onnx.ModelProto], folder: Path) -> list[float]:
    """NaN where a block is not wholly on the chip."""
    memory = folder / f"{chip}.json"
    known = json.loads(memory.read_text()) if memory.exists() else {}
    keys = [hashlib.sha256(model.SerializeToString()).hexdigest() for model in models]
    with arena_for(find_runtime(f"qnn:{chip}"), time_limit=60) as arena:
        for key, model in zip(keys, models, strict=True):
            if key not in known:
                trial = arena.try_out(Draft.of(Source(model)))
                known[key] = trial.cost if trial.cost and not trial.offload.on_cpu else np.nan
                memory.write_text(json.dumps(known))
    return [known[key] for key in keys]


def fit(amounts: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Dividing by the mean of cost and prediction treats too much and too little alike."""
    scale, sizes = costs, np.maximum(amounts.max(0), 1)
    for _ in range(ROUNDS):
        weights = nnls(amounts / sizes / scale[:, None], costs / scale, maxiter=50_000)[0] / sizes
        scale = np.sqrt(costs * np.maximum(amounts @ weights, 1))
    return weights


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("memory", type=Path, help="a folder that keeps the compiler's answers between runs")
    parser.add_argument("--blocks", type=int, default=1200, help="every fifth is kept back")
    parser.add_argument("--write", action="store_true", help="put the weights into the profile")
    args = parser.parse_args()
    console.print_versions("onnxruntime-qnn")
    models = [blocks.block(seed) for seed in range(args.blocks)]
    with ThreadPoolExecutor() as pool:
        costs = np.mean(list(pool.map(lambda chip: estimates(chip, models, args.memory), CHIPS)), 0)
    amounts = np.array(list(map(measures_of, models)))
    is_kept_back = np.arange(len(models)) % 5 == 0
    seen, unseen = (chosen & np.isfinite(costs) for chosen in (~is_kept_back, is_kept_back))
    weights = fit(amounts[seen], costs[seen])
    console.print_header("blocks", "count", "median factor of error", "90th percentile")
    for title, chosen in (("fitted", seen), ("kept back", unseen)):
        factors = np.exp(np.abs(np.log(amounts[chosen] @ weights / costs[chosen])))
        console.print_row(title, chosen.sum(), *(f"{factor:.2f}" for factor in np.percentile(factors, [50, 90])))
    if args.write:
        table = "".join(f'"{name}" = {float(f"{w:.3g}")}\n' for name, w in zip(WEIGHTS, weights, strict=False) if w)
        PROFILE.write_text("".join(PROFILE.read_text().partition("[cycles]\n")[:2]) + table)


if __name__ == "__main__":
    main()
