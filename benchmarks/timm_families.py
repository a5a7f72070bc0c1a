"""Exports the smallest member of each family of timm, and gives the compiler's cycles after `--target qnn`.

The families are dealt into two halves by a checksum of their names. Develop on `seen`, and run `unseen` only to report.
Exporting needs torch, timm and onnxscript, and measuring the extra qnn. The weights are random.
"""

import statistics
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import console

EXPORTERS = ("torchscript", "dynamo")
MOST_PARAMETERS, MOST_CANDIDATES = 30e6, 24


def half_of(family: str) -> str:
    return ("seen", "unseen")[zlib.crc32(family.encode()) % 2]


def export(folder: Path, exporters: list[str], developed_on: set[str], family: str) -> None:
    import timm
    import torch

    def parameters(name: str) -> int:
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(name).parameters())

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    members = timm.list_models(module=family, exclude_filters="test_*")
    if folder.name != ("seen" if developed_on.intersection(members) else half_of(family)):
        return
    try:
        likely = sorted(members, key=lambda name: any(word in name for word in ("large", "huge", "giant", "base")))
        name = min(likely[:MOST_CANDIDATES], key=parameters)
        if parameters(name) > MOST_PARAMETERS:
            return
        torch.manual_seed(0)
        model = timm.create_model(name, exportable=True).eval()
        for tensor in model.parameters():  # a fresh model has zeros and ones, which an exporter would fold away
            tensor.data += 0.02 * torch.randn_like(tensor)
        image = torch.randn(1, *model.pretrained_cfg["input_size"])
        folder.mkdir(parents=True, exist_ok=True)
        for exporter in exporters or [EXPORTERS[zlib.crc32(name.encode()) % 2]]:
            path, is_dynamo = folder / f"{name}.{exporter}.onnx", exporter == "dynamo"
            torch.onnx.export(model, (image,), path, dynamo=is_dynamo, external_data=False, verbose=False)
    except Exception as error:  # whatever a model or an exporter raises
        print(f"{family} does not export: {str(error).splitlines()[0][:100]}")


def measure(chip: str, path: Path) -> tuple[float | None, bool, str]:
    """The ratio, whether it is firm, and what is the matter with the result."""
    import layoutopt
    from layoutopt.chips.finding import find_runtime
    from layoutopt.files import Draft, Source, load
    from layoutopt.search.arena import arena_for

    result = layoutopt.optimize(path, target="qnn", verify=False).model
    with arena_for(find_runtime(f"qnn:{chip}"), time_limit=300) as arena:
        old, new = (arena.try_out(Draft.of(source)) for source in (load(path), Source(result)))
    if not (new.cost and new.offload):
        return None, False, "does not compile"
    remark = f"{new.offload.on_cpu} on the CPU" if new.offload.on_cpu else ""
    if not (old.cost and old.offload):
        return None, False, remark or "the original does not compile"
    ratio = max(new.cost / old.cost, float(new.offload.uncosted > old.offload.uncosted))
    return ratio, not (old.offload.on_cpu or old.offload.uncosted), remark


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("step", choices=["export", "measure"])
    parser.add_argument("half", choices=["seen", "unseen"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=EXPORTERS, action="append", default=[], help="by default they take turns")
    parser.add_argument("--developed-on", type=Path, help="a folder of models whose families all count as seen")
    parser.add_argument("--chip", default="v73")
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        if args.step == "export":
            import timm

            known = {path.stem for path in args.developed_on.glob("*.onnx")} if args.developed_on else set()
            list(pool.map(partial(export, args.folder / args.half, args.exporter, known), timm.list_modules()))
            return
        console.print_versions("onnxruntime-qnn")
        console.print_header("model", "cycles over the original's", "firm", "remark")
        paths, firm = sorted((args.folder / args.half).glob("*.onnx")), []
        for path, (ratio, is_firm, remark) in zip(paths, pool.map(partial(measure, args.chip), paths), strict=True):
            console.print_row(path.stem, f"{ratio:.2f}" if ratio else "-", "yes" if is_firm else "no", remark)
            firm += [ratio] * is_firm
    mean, median = statistics.geometric_mean(firm), statistics.median(firm)
    print(f"\nOver {len(firm)} firm ones: mean {mean:.2f}, median {median:.2f}")


if __name__ == "__main__":
    main()
