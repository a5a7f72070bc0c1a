"""Shows what Qualcomm's compiler receives before and after `--target qnn`. Needs onnxruntime-qnn, but no NPU.

    python benchmarks/qnn.py models

Nothing is run or timed. Bytes are counted at four an element, as in the float32 model, whatever the NPU computes in.
Only float32 models with fixed input sizes are compiled.
"""

import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime as ort
import onnxruntime_qnn
from console import megabytes, print_header, print_row, print_versions
from subjects import Subject, failing_as, folder_parser, isolated, subjects
from tools import NoResult
from transposes import FLOAT_BYTES

CHIP = {"soc_model": "57", "htp_arch": "75"}


class Received(NamedTuple):
    transposes: int
    moved: int
    cpu_nodes: int


def compile_model(path: Path) -> Received:
    provider = onnxruntime_qnn.get_ep_name()
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library(provider, onnxruntime_qnn.get_library_path())
    with tempfile.TemporaryDirectory() as folder:
        context, options = Path(folder, "context.onnx"), ort.SessionOptions()
        options.log_severity_level = 4
        # Writing a context model compiles ahead of time, which is what spares the hardware.
        for key, value in {"ep.context_enable": "1", "ep.context_file_path": str(context)}.items():
            options.add_session_config_entry(key, value)
        settings = CHIP | {
            "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
            "enable_htp_fp16_precision": "1",
            "dump_json_qnn_graph": "1",
            "json_qnn_graph_dir": folder,
        }
        options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == provider], settings)
        ort.InferenceSession(path, options)
        operators = [node.op_type for node in onnx.load(context, load_external_data=False).graph.node]
        dumps = [json.loads(dump.read_text()) for dump in Path(folder).glob("*.json")]
    partitions = [dump["graph"] for dump in dumps if dump.get("graph")]
    if not partitions:
        raise NoResult("stays on the CPU")
    shapes = []
    for partition in partitions:
        outputs = (node["output_names"][0] for node in partition["nodes"].values() if node["type"] == "Transpose")
        shapes += [partition["tensors"][name]["dims"] for name in outputs]
    cpu_nodes = len(operators) - operators.count("EPContext")
    return Received(len(shapes), FLOAT_BYTES * sum(map(math.prod, shapes)), cpu_nodes)


def before_and_after(subject: Subject) -> tuple[Received, Received]:
    with failing_as("the original does not compile"):
        before = isolated(compile_model, subject.path)
    try:
        with subject.optimised("qnn") as (path, _), failing_as("does not compile"):
            return before, isolated(compile_model, path)
    except NoResult as reason:
        raise NoResult(f"**our result: {reason}**") from reason


def print_change(label: str, before: Received, after: Received) -> None:
    print_row(
        label,
        f"{before.transposes} → {after.transposes}",
        f"{megabytes(before.moved)} → {megabytes(after.moved)}",
        f"{before.cpu_nodes} → {after.cpu_nodes}",
        "**worse**" if after.moved > before.moved or after.cpu_nodes > before.cpu_nodes else "",
    )


def total(column: Sequence[Received]) -> Received:
    return Received(*map(sum, zip(*column, strict=True)))


def main() -> None:
    models, pairs, left_out = subjects(folder_parser(__doc__).parse_args()), [], []
    print_versions("onnxruntime-qnn")
    print(f"Compiled for Hexagon v{CHIP['htp_arch']} (SoC model {CHIP['soc_model']}). Nothing ran on an NPU.\n")
    print_header("model", "Transposes", "MB moved", "nodes on the CPU", "note")
    for subject in models:
        sizes = [dim.dim_value for value in subject.model.graph.input for dim in value.type.tensor_type.shape.dim]
        if subject.rounds_coarsely or min(sizes, default=1) < 1:
            left_out.append(subject.path.stem)
            continue
        try:
            pairs.append(before_and_after(subject))
            print_change(subject.path.stem, *pairs[-1])
        except NoResult as reason:
            print_row(subject.path.stem, "", "", "", reason)
    if pairs:
        print_change(f"**total of {len(pairs)}**", *map(total, zip(*pairs, strict=True)))
    if left_out:
        print(f"\nLeft out as quantised, float16 or of symbolic size: {', '.join(left_out)}.")


if __name__ == "__main__":
    main()
