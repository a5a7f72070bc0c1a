from unittest import mock

import pytest

from layoutopt.errors import UsageError
from layoutopt.rules.registry import RULES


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
