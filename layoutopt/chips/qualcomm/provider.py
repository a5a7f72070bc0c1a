"""Qualcomm's execution provider for onnxruntime, and `onnxruntime:qnn`, which times a model on the device at hand."""

from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from layoutopt.runtimes.kinds.onnxruntime import load_with
from layoutopt.runtimes.protocol import Runtime
from layoutopt.runtimes.telemetry import import_onnxruntime

NAME = "QNNExecutionProvider"


def runtime(detail: str) -> Runtime:
    return Runtime(
        f"onnxruntime:{detail}",
        partial(load_with, NAME, _attach),
        _start,
        targets=("qnn",),
        may_use_halves=True,
        has_profile=True,
        needs_fixed_sizes=True,
    )


@cache
def devices() -> list[Any]:
    """The provider is a plugin, which has to be registered. No devices, if that is not installed."""
    onnxruntime = import_onnxruntime()
    if find_spec("onnxruntime_qnn") is None:
        return []
    import onnxruntime_qnn as plugin

    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def add_plugin(options: Any, **settings: object) -> None:
    import onnxruntime_qnn as plugin

    settings |= {"backend_path": plugin.get_qnn_htp_path()}
    options.add_provider_for_devices(devices(), {key: str(value) for key, value in settings.items() if value})


def _start() -> None:
    if NAME not in import_onnxruntime().get_available_providers() and not devices():
        raise ValueError(f'it has no {NAME}; add it with: pip install "layoutopt[qnn]"')


def _attach(options: Any) -> list[Any] | None:
    if not devices():  # built into onnxruntime
        return [(NAME, {"backend_type": "htp"})]
    add_plugin(options)
    return None
