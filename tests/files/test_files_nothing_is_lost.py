import errno
import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from files_samples import contents, draft_of, first_weight, matrix, model_with, save_external
from onnx import numpy_helper

from layoutopt.errors import ModelError, OutputError
from layoutopt.files import check_destination, load

OLD, NEW = matrix(), matrix(1)[:10]


def draft_holding(array):
    return draft_of(load(model_with(numpy_helper.from_array(array, "w"))))


def holds(path, array):
    return np.array_equal(first_weight(path), array)


@pytest.fixture
def output(tmp_path):
    draft_holding(OLD).save(tmp_path / "out.onnx", external_data=True)
    return tmp_path / "out.onnx"


def fail(monkeypatch, owner, name, error, when):
    """Makes a function raise on those of its calls, counted from 0, that `when` picks."""
    original, calls = getattr(owner, name), itertools.count()

    def failing(*arguments):
        if when(next(calls)):
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)


def test_the_output_is_whole_after_every_rename_so_a_kill_loses_nothing(output, monkeypatch):
    replace, whole = Path.replace, []

    def watched(staged, final):
        replace(staged, final)
        whole.append(holds(output, NEW))

    monkeypatch.setattr(Path, "replace", watched)
    draft_holding(NEW).save(output, external_data=True)
    assert whole == [True] * 3


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize(
    ("error", "raised"), [(OSError(errno.ENOSPC, "No space"), OutputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_full_disk_or_ctrl_c_while_writing_changes_nothing(output, monkeypatch, step, error, raised):
    before = contents(output.parent)
    fail(monkeypatch, os, "fsync", error, lambda call: call == step)
    with pytest.raises(raised):
        draft_holding(NEW).save(output, external_data=True)
    assert contents(output.parent) == before


@pytest.mark.parametrize("step", range(3))
def test_ctrl_c_between_renames_leaves_one_whole_model(output, monkeypatch, step):
    fail(monkeypatch, Path, "replace", KeyboardInterrupt(), lambda call: call == step)
    with pytest.raises(KeyboardInterrupt):
        draft_holding(NEW).save(output, external_data=True)
    assert set(contents(output.parent)) == {"out.onnx", "out.onnx.data"}
    assert holds(output, NEW if step else OLD)


@pytest.mark.parametrize("step", range(3))
def test_renames_that_keep_failing_leave_one_whole_model(output, monkeypatch, step):
    fail(monkeypatch, Path, "replace", OSError(errno.EIO, "I/O error"), lambda call: call >= step)
    with pytest.raises(OutputError):
        draft_holding(NEW).save(output, external_data=True)
    assert holds(output, NEW if step else OLD)


@pytest.mark.parametrize("name", ["m.onnx", "out.data", "out", "symlink", "hardlink"])
def test_writing_over_the_input_or_its_data_needs_force(tmp_path, name):
    source = load(save_external(tmp_path / "m.onnx", location="out.data"))
    (tmp_path / "symlink").symlink_to("out.data")
    (tmp_path / "hardlink").hardlink_to(tmp_path / "m.onnx")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="--force"):
        check_destination(tmp_path / name, source, force=False)
    with pytest.raises(OutputError, match="--force"):
        draft_of(source).save(tmp_path / name)
    assert contents(tmp_path) == before


def test_after_overwriting_its_own_data_a_draft_fails_clearly(output):
    draft = draft_of(load(output))
    tensor, weight = draft.pending[0]
    draft.pending[0] = tensor, weight.moved((20, 30), (1, 0), (30, 20))
    draft.save(output, force=True)
    with pytest.raises(ModelError, match="has changed"):
        draft.save(output, force=True)
    assert holds(output, OLD.T)
    assert set(contents(output.parent)) == {"out.onnx", "out.onnx.data"}


def test_after_overwriting_an_inline_input_a_draft_stays_right(tmp_path):
    onnx.save(model_with(), tmp_path / "m.onnx")
    draft = draft_of(load(tmp_path / "m.onnx"))
    draft.save(tmp_path / "m.onnx", external_data=True, force=True)
    assert draft.to_model() == model_with()
