"""Fits Qualcomm's cost to its compiler, and says how often it picks the better of two forms on blocks it did not see.

Blocks are generated, or cut from the models that you name. Each is compiled for v73 as it is, as the cost would write
it, and with single sites switched the other way. Every fourth architecture is kept back for judging. The fit is a
non-negative least squares of relative errors, in costs and in differences. Needs the extras qnn and bench.
"""

import json
import random
import zlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path

import blocks
import console
import numpy as np
import onnx
from scipy.optimize import nnls

from layoutopt import Target, pipeline
from layoutopt.chips.finding import find_runtime
from layoutopt.chips.qualcomm import cost
from layoutopt.files import Draft, Source, load
from layoutopt.graph.cutting import cut_out
from layoutopt.graph.writing import write
from layoutopt.search.arena import arena_for

TARGET, GENERATED = Target.load("qnn"), "generated"
LAYERS = ("Conv", "MatMul", "Gemm", "LayerNormalization")
FLIPS, MOST_BYTES, ROUNDS, APART = 3, 12 << 20, 6, 1.1
PULL, PAIR_WEIGHT = 0.02, 1.5
"""Towards the present weights, which matters only for measures that few blocks have; and of a difference."""


def cut_outs(path: Path, count: int, seed: int) -> Iterator[onnx.ModelProto]:
    """From one layer with weights to another, so that no fused group is cut in two."""
    graph, rng = pipeline.read_graph(load(path), pipeline.Options(TARGET)), random.Random(f"{path.name} {seed}")
    nodes = [node for node in graph.main.nodes if any(value and value.varies for value in node.outputs)]
    layers = [
        0,
        *(at for at, node in enumerate(nodes) if node.is_a(*LAYERS) and not node.operand(1).varies),
        len(nodes),
    ]
    for _ in range(count):
        first = max(0, rng.randrange(-2, len(layers) - 1))
        end = layers[min(first + rng.choice([1, 2, 3, 4, 6]), len(layers) - 1)]
        draft = write(cut_out(graph, nodes[layers[first] : end + 1]))
        if draft.estimated_bytes() < MOST_BYTES and draft.proto.graph.output:
            yield draft.to_model()


def forms_of(model: onnx.ModelProto, rng: random.Random) -> Iterator[Draft]:
    source = Source(model)
    outcome = pipeline.run(source, pipeline.Options(TARGET))
    yield from (Draft.of(source), write(outcome.graph))
    sites = {site.key: site for site in outcome.sites.values() if site.is_for_speed}
    one_per_form = {site.form: site for site in rng.sample(list(sites.values()), len(sites))}
    for site in [site for site in one_per_form.values() if TARGET.forms.get(site.form)][:FLIPS]:
        # Other weights make it try other alternatives.
        noise = {name: min(weight * rng.lognormvariate(0, 0.5), 1e6) for name, weight in cost.WEIGHTS.items()}
        flipped = Target.load(TARGET, sites={site.key: not site.is_applied}, cycles=noise)
        yield write(pipeline.run(source, pipeline.Options(flipped)).graph)


def gather(folder: Path, count: int, seed: int, origin: Path | int) -> None:
    """Saves each form that is wholly on the chip, under a name that holds its cycles."""
    is_cut = isinstance(origin, Path)
    family = origin.stem if is_cut else f"{GENERATED}{origin}"
    models = cut_outs(origin, count, seed) if is_cut else (blocks.block(f"{origin} {seed} {k}") for k in range(count))
    with arena_for(find_runtime("qnn:v73"), time_limit=30) as arena:
        for number, model in enumerate(models):
            (block := folder / family / f"{seed}-{number}").mkdir(parents=True, exist_ok=True)
            for draft in {draft.fingerprint(): draft for draft in forms_of(model, random.Random(number))}.values():
                trial = arena.try_out(draft) if draft.estimated_bytes() < 2 * MOST_BYTES else None
                if trial and trial.cost and trial.offload == (0, 1, 0):
                    draft.save_for_now(block / f"{trial.cost:.0f}.onnx")


def measures_of(path: Path) -> dict[str, float]:
    main = pipeline.read_graph(load(path), pipeline.Options(TARGET)).main
    return cost.measures(main.all_nodes(), [value for value, _ in main.outputs]) | {"graph.calls": 1}


def pairs_among(paths: list[Path], chosen: np.ndarray) -> np.ndarray:
    by_block = defaultdict(list)
    for number in np.flatnonzero(chosen):
        by_block[paths[number].parent].append(number)
    return np.array([pair for numbers in by_block.values() for pair in combinations(numbers, 2)])


def fit(
    amounts: np.ndarray,
    costs: np.ndarray,
    chosen: np.ndarray,
    pairs: np.ndarray,
    prior: np.ndarray,
    is_free: np.ndarray,
) -> np.ndarray:
    """Each round divides by the mean of cost and prediction, and gives outliers less weight."""
    rows = np.vstack([amounts[chosen], amounts[pairs[:, 0]] - amounts[pairs[:, 1]]])
    wanted = np.concatenate([costs[chosen], costs[pairs[:, 0]] - costs[pairs[:, 1]]])
    shares = np.where(amounts > 0, amounts / costs[:, None], np.nan)
    units, weights = np.nanpercentile(shares, 75, axis=0), prior
    for _ in range(ROUNDS):
        sizes = np.sqrt(costs * np.clip(amounts @ weights, costs / 3, 3 * costs))
        scale = np.concatenate([1 / sizes[chosen], PAIR_WEIGHT / sizes[pairs].mean(1)])
        scale /= np.sqrt(1 + np.abs(rows @ weights - wanted) * scale / 0.1)
        matrix = np.vstack([rows * scale[:, None] / units, np.sqrt(PULL) * np.eye(len(units))])
        goal = np.concatenate([wanted * scale, np.sqrt(PULL) * prior * units])
        goal -= matrix @ (prior * units * ~is_free)
        orthogonal, triangle = np.linalg.qr(matrix[:, is_free])
        weights = prior.copy()
        weights[is_free] = nnls(triangle, orthogonal.T @ goal, maxiter=50_000)[0] / units[is_free]
    return weights


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="keeps the compiled blocks between runs")
    parser.add_argument("models", type=Path, nargs="*", help="to cut new blocks from")
    parser.add_argument("--generated", type=int, default=0, help="so many families of generated blocks are added")
    parser.add_argument("--blocks", type=int, default=12, help="of each model or family")
    parser.add_argument("--seed", type=int, default=0, help="another gives other blocks")
    parser.add_argument("--write", action="store_true", help="fit on all blocks, and replace the chip's weights")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="PREFIX", help="with --write, the others stay as they are"
    )
    args = parser.parse_args()
    console.print_versions("onnxruntime-qnn")
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(gather, args.folder, args.blocks, args.seed), [*args.models, *range(args.generated)]))
        paths = sorted(args.folder.glob("*/*/*.onnx"))
        found = list(pool.map(measures_of, paths, chunksize=50))
    names = sorted({name for each in found for name, amount in each.items() if amount})
    amounts = np.array([[each.get(name, 0) for name in names] for each in found])
    costs, prior = np.array([float(path.stem) for path in paths]), np.array([cost.WEIGHTS.get(n, 0) for n in names])
    is_kept_back = np.array([zlib.crc32(path.parts[-3].encode()) % 4 == 0 for path in paths])
    refitted = amounts @ fit(
        amounts, costs, ~is_kept_back, pairs_among(paths, ~is_kept_back), prior, np.ones(len(names), bool)
    )
    console.print_header("blocks", "forms", "median factor of error", "90th percentile", "pairs", "picked rightly")
    is_cut = np.array([not path.parts[-3].startswith(GENERATED) for path in paths])
    everything = np.ones(len(paths), bool)
    parts = {
        "all, by the present weights": (everything, amounts @ prior),
        "fitted": (~is_kept_back, refitted),
        "kept back": (is_kept_back, refitted),
        "kept back, cut from models": (is_kept_back & is_cut, refitted),
    }
    for title, (chosen, expected) in parts.items():
        factors, (a, b) = np.exp(np.abs(np.log(expected / costs)))[chosen], pairs_among(paths, chosen).T
        are_apart = np.abs(np.log(costs[a] / costs[b])) >= np.log(APART)
        is_right = ((expected[a] - expected[b]) * (costs[a] - costs[b]) > 0)[are_apart]
        errors = (f"{factor:.2f}" for factor in np.percentile(factors, [50, 90]))
        console.print_row(title, chosen.sum(), *errors, len(is_right), f"{is_right.mean():.1%}")
    if args.write:
        is_free = np.array([n.startswith(tuple(args.only)) for n in names])
        weights = fit(amounts, costs, everything, pairs_among(paths, everything), prior, is_free)
        table = cost.WEIGHTS | {name: float(f"{weight:.3g}") for name, weight in zip(names, weights, strict=True)}
        table = {name: weight for name, weight in sorted(table.items()) if weight}
        Path(cost.__file__).with_name("weights.json").write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main()
