"""Writes the .rknn file that an app loads, in float16 or by the vendor's own quantiser."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from layoutopt.chips.rockchip import logs
from layoutopt.chips.rockchip.toolkit import Order, interpreter, toolkit_in, version
from layoutopt.runtimes.building import Build, Built, Job

SUFFIX, QUANTISES = ".rknn", True


def build(detail: str, jobs: Sequence[Job]) -> Build:
    toolkit, models = toolkit_in(interpreter()), []
    for number, job in enumerate(jobs):
        (folder := Path(f"job{number}").absolute()).mkdir()
        order = Order(job.model, detail, folder, _dataset(job, folder), job.output)
        offload = logs.offload_of(toolkit.build(order))
        models.append(Built(offload, [toolkit.simulate(order, feeds) for feeds in job.feeds]))
    return Build(models, detail, f"rknn-toolkit-lite2 or librknnrt {version(interpreter())}")


def loading(names: Sequence[str]) -> str:
    lines = ["from rknnlite.api import RKNNLite"]
    for number, name in enumerate(names, 1):
        model = f"model{number if names[1:] else ''}"
        lines += [f"{model} = RKNNLite()", f"{model}.load_rknn({name!r})", f"{model}.init_runtime()"]
    return "\n".join([*lines, '# inference(inputs) takes images channels-last, unless data_format says "nchw"'])


def _dataset(job: Job, folder: Path) -> Path | None:
    """A line for each sample, with a file for each input. The names are relative, as the toolkit splits at spaces."""
    if not job.calibration:
        return None
    graph, lines = onnx.load(job.model, load_external_data=False).graph, []
    for number, feeds in enumerate(job.calibration):
        files = {
            f"sample{number}-{at}.npy": feeds[each.name] for at, each in enumerate(graph.input) if each.name in feeds
        }
        for name, array in files.items():
            np.save(folder / name, array)
        lines.append(" ".join(files))
    (dataset := folder / "dataset.txt").write_text("\n".join(lines))
    return dataset
