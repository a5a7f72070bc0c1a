"""onnxruntime starts to send telemetry as it is imported, unless the environment forbids that just then."""

import os
import sys
from functools import cache
from typing import Any

SWITCH = "ORT_DISABLE_TELEMETRY"


@cache
def import_onnxruntime() -> Any:
    """The only way in which we import it. The caller's environment is as it was afterwards."""
    is_ours = "onnxruntime" not in sys.modules
    before, os.environ[SWITCH] = os.environ.get(SWITCH), "1"
    try:
        import onnxruntime

        if is_ours:
            onnxruntime.disable_telemetry_events()  # Windows has a second channel, which knows no SWITCH
    finally:
        if before is None:
            os.environ.pop(SWITCH, None)
        else:
            os.environ[SWITCH] = before
    return onnxruntime
