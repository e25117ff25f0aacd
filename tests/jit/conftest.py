import pytest

from owl._jit.trace import Trace


@pytest.fixture
def traces(monkeypatch):
    """The traces that have been completed."""
    made, make = [], Trace.__init__

    def noted(self, *args):
        make(self, *args)
        made.append(self)

    monkeypatch.setattr(Trace, "__init__", noted)
    return made
