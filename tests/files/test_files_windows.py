"""What Windows asks of us, as far as it can be seen on any system."""

import gc
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from files_samples import contents, draft_of, model_with, save_external
from kit import parse
from onnx import numpy_helper

import layoutopt
from layoutopt.files import load
from layoutopt.files.external import entries
from layoutopt.interface.quoting import quoted

ODD_NAMES = ["a b", "past*key", "it's", "a&b|c>d", "$(echo no)", "`echo no`", 'a"&b', "%PATH%", "a!", "a\\", "a\nb", ""]


def test_large_tensors_start_where_windows_can_map_them(tmp_path):
    arrays = [np.full(size, size, np.float32) for size in (300, 2**18 + 1, 301, 2**18 + 1025, 2**18)]
    model = model_with(*(numpy_helper.from_array(array, f"w{at}") for at, array in enumerate(arrays)))
    draft_of(load(model)).save(tmp_path / "out.onnx", external_data=True)
    tensors = onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer
    assert [int(entries(tensors[at])["offset"]) % 65536 for at in (1, 3, 4)] == [0, 0, 0]
    for tensor, array in zip(onnx.load(tmp_path / "out.onnx").graph.initializer, arrays, strict=True):
        np.testing.assert_array_equal(numpy_helper.to_array(tensor), array)


@pytest.mark.parametrize("name", ["out.onnx", "out.onnx.data"])
def test_a_file_that_another_program_has_open_is_refused_before_anything_changes(tmp_path, monkeypatch, name):
    draft = draft_of(load(model_with()))
    draft.save(tmp_path / "out.onnx", external_data=True)
    before, rename = contents(tmp_path), Path.rename

    def as_on_windows(old, new):
        if old.name == name:
            raise PermissionError(13, "The process cannot access the file because it is being used by another process")
        return rename(old, new)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    with pytest.raises(layoutopt.OutputError, match=f"{name}' is in use"):
        draft.save(tmp_path / "out.onnx", external_data=True)
    assert contents(tmp_path) == before


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists what a process holds")
@pytest.mark.parametrize("rows", ["1024", "N"])
def test_we_hold_no_file_open_or_mapped_when_it_is_replaced_or_deleted(tmp_path, monkeypatch, rows):
    body = "t = Transpose<perm=[1,0]>(x) a = MatMul(w, t) y = Transpose<perm=[1,0]>(a)"
    path = save_external(
        tmp_path / "m.onnx", parse(f"(float[{rows},512] x) => (y) {{ {body} }}", w=(512, 512)), "m.onnx.data"
    )
    held = []

    def watched(function):
        def watching(*paths, **options):
            names = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
            names += Path("/proc/self/maps").read_text().split()
            held.append([name for name in names if name.endswith((".onnx", ".data", ".tmp"))])
            return function(*paths, **options)

        return watching

    monkeypatch.setattr("layoutopt.files.draft.IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(Path, "replace", watched(Path.replace))
    monkeypatch.setattr(os, "unlink", watched(os.unlink))
    gc.collect()
    gc.disable()
    try:
        layoutopt.optimize(path, deep=True).save(path, force=True)
    finally:
        gc.enable()
    assert held
    assert not any(held)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs sh")
@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_name_in_a_suggested_command_stays_text(name):
    assert subprocess.check_output(f"printf %s {quoted(name)}", shell=True, text=True) == name
    assert shlex.split(quoted(name)) == [name]


def test_suggested_commands_suit_cmd(monkeypatch):
    assert [quoted(name) for name in ("x:0:nchw:nhwc", "past*key:ab:ba")] == ["x:0:nchw:nhwc", '"past*key:ab:ba"']
    monkeypatch.setattr(sys, "platform", "win32")
    spelled = [quoted(name) for name in ("a&b", "%PATH%", 'a" &b', "$a*")]
    assert spelled == ['"a&b"', "^%PATH^%", '^"a\\^" ^&b^"', "$a*"]
