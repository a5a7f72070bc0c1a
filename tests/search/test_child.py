"""The child process, and that neither it nor its parent starts any telemetry."""

import os
import re
import site
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from kit import SAMPLES

import layoutopt
from layoutopt.runtimes.child import Child, Crashed, Raised, Stalled, ending

WATCHED = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print("switch:", os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.meta_path.insert(0, Watch())
before = dict(os.environ)
import layoutopt
assert layoutopt.optimize(sys.argv[1]).report.verified
layoutopt.measure(sys.argv[1], on="onnxruntime", effort=4)
assert dict(os.environ) == before
"""


@pytest.mark.parametrize("switch", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_the_api_starts_no_telemetry_and_leaves_the_environment(switch, tmp_path):
    """onnxruntime's telemetry keeps an identifier and a queue in the home folder."""
    environment = {k: v for k, v in os.environ.items() if not re.search("TELEMETRY|^XDG_|^CI$", k)}
    environment |= {"HOME": str(tmp_path), "PYTHONUSERBASE": site.getuserbase(), **switch}
    command = [sys.executable, "-c", WATCHED, SAMPLES / "attention.onnx"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "switch: 1\n" and not list(tmp_path.iterdir())


def test_one_module_imports_onnxruntime():
    files = Path(layoutopt.__file__).parent.rglob("*.py")
    importers = [file.name for file in files if re.search(r"^\s*(import|from) onnxruntime\b", file.read_text(), re.M)]
    assert importers == ["telemetry.py"]


def test_a_child_outlives_an_error_a_crash_and_a_hang():
    with closing(Child()) as child:
        with pytest.raises(Raised, match="invalid literal"):
            child.call(int, "one")
        with pytest.raises(Crashed, match="exit status 3"):
            child.call(os._exit, 3)
        with pytest.raises(Stalled, match="takes over"):
            child.call(time.sleep, 60, seconds=0.1)
        assert child.call(os.getenv, "ORT_DISABLE_TELEMETRY") == "1" and child.endings == 2


@pytest.mark.parametrize(("status", "is_killed"), [(1, True), (0xC0000017, True), (0xC0000005, False)])
def test_on_windows_a_killed_child_has_another_status(status, is_killed, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert isinstance(ending(status), Stalled) is is_killed
