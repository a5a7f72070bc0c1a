"""Writes onnxruntime's EPContext models, and the context binary that holds their graphs and weights."""

from collections.abc import Sequence
from typing import Any

from layoutopt.chips.qualcomm import provider
from layoutopt.chips.qualcomm.runtime import Chip, chip_called, nodes_of
from layoutopt.files.compiled import is_context
from layoutopt.runtimes.building import Build, Built, Job
from layoutopt.runtimes.kinds.onnxruntime import session_options
from layoutopt.runtimes.protocol import Offload
from layoutopt.runtimes.telemetry import import_onnxruntime

SUFFIX, QUANTISES = ".onnx", False
_LOADING = """\
import onnxruntime_qnn as qnn, onnxruntime as ort
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
options = ort.SessionOptions()
options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path()})
"""


def build(detail: str, jobs: Sequence[Job]) -> Build:
    """The emulator loads no context binary, so the values come from the sessions that wrote it."""
    import onnxruntime_qnn as plugin

    chip = chip_called(detail)
    assert chip
    # The last session writes the binary of all, which have to be open until then.
    sessions = [_compile(chip, job, is_shared=len(jobs) > 1, is_last=job is jobs[-1]) for job in jobs]
    models = [
        Built(_offload(job), [session.run(None, feeds) for feeds in job.feeds])
        for job, session in zip(jobs, sessions, strict=True)
    ]
    hexagon = f"Hexagon v{chip.hexagon}, " if chip.hexagon else ""
    versions = f"onnxruntime {import_onnxruntime().__version__} with onnxruntime-qnn {plugin.__version__}"
    if sdk := getattr(getattr(plugin, "build_and_package_info", None), "qnn_version", None):
        versions += f" (QNN {sdk})"
    return Build(models, f"{detail} ({hexagon}SoC model {chip.soc_model})", versions, len(jobs) > 1)


def loading(names: Sequence[str]) -> str:
    if len(names) == 1:
        return f"{_LOADING}session = ort.InferenceSession({names[0]!r}, options)"
    sharing = 'options.add_session_config_entry("ep.share_ep_contexts", "1")\n'
    return f"{_LOADING}{sharing}sessions = [ort.InferenceSession(path, options) for path in {list(names)!r}]"


def _compile(chip: Chip, job: Job, *, is_shared: bool, is_last: bool) -> Any:
    options = session_options()
    entries = {"context_enable": 1, "context_embed_mode": 0, "context_file_path": job.output}
    entries |= {"share_ep_contexts": int(is_shared), "stop_share_ep_contexts": int(is_shared and is_last)}
    for key, value in entries.items():
        options.add_session_config_entry(f"ep.{key}", str(value))
    provider.add_plugin(options, soc_model=chip.soc_model, htp_arch=chip.hexagon, enable_htp_fp16_precision=1)
    return import_onnxruntime().InferenceSession(str(job.model), options, enable_fallback=False)


def _offload(job: Job) -> Offload:
    nodes = nodes_of(job.output if job.output.exists() else job.model)  # nothing is written if no node is taken
    partitions = sum(map(is_context, nodes))
    return Offload(len(nodes) - partitions, partitions)
