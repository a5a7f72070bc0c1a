import gc
import os
from unittest import mock

import pytest
import sampling

from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="run every mutant and case, not a sample of them")


def pytest_configure(config):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers and their children, which share the cores
    sampling.is_on = not config.getoption("exhaustive")
    config.addinivalue_line("markers", "one_in(n): without --exhaustive, only one in n of these cases runs")


def pytest_collection_modifyitems(config, items):
    """A case that is asked for by its name always runs."""
    if config.getoption("keyword") or any("::" in argument for argument in config.args):
        return
    marks = {item: item.get_closest_marker("one_in") for item in items}
    items[:] = [item for item, mark in marks.items() if not mark or sampling.is_drawn(item.name, *mark.args)]


def pytest_collection_finish():
    """Otherwise the collector walks through all cases and modules, again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _registered_rules_are_forgotten():
    with mock.patch.dict(RULES):
        yield


@pytest.fixture(autouse=True)
def _the_users_cache_is_left_alone(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LAYOUTOPT_CACHE", str(tmp_path_factory.getbasetemp() / "estimates"))


@pytest.fixture
def real_chips():
    """Lets `optimize` check with the chip's own compiler."""
    pytest.importorskip("onnxruntime_qnn")


@pytest.fixture(autouse=True)
def _no_compiler_starts_unasked(request, monkeypatch):
    def missing(spelling):
        raise UsageError(f"{spelling} is not installed")

    if "real_chips" not in request.fixturenames:
        monkeypatch.setattr("layoutopt.chips.finding._find_unasked", missing)
