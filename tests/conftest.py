from unittest import mock

import pytest

from layoutopt.rules.registry import RULES


@pytest.fixture(autouse=True)
def _registered_rules_are_forgotten():
    with mock.patch.dict(RULES):
        yield


@pytest.fixture(autouse=True)
def _the_users_cache_is_left_alone(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LAYOUTOPT_CACHE", str(tmp_path_factory.getbasetemp() / "estimates"))
