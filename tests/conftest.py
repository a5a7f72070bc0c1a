import pytest

from layoutopt import api


@pytest.fixture(autouse=True)
def _hints_only_where_asked(request, monkeypatch):
    """Finding a hint solves the model again, which would triple the time of the property tests."""
    if "hint" not in request.node.nodeid and "page" not in request.node.nodeid:
        monkeypatch.setattr(api, "HINT_BUDGET", 0)
