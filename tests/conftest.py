from unittest import mock

import pytest

from layoutopt.rules.registry import RULES


@pytest.fixture(autouse=True)
def _registered_rules_are_forgotten():
    with mock.patch.dict(RULES):
        yield
