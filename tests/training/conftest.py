import pytest


@pytest.fixture
def unrehearsed(monkeypatch):
    """Spares runs in this process their rehearsal, which takes a fifth of a tiny run's time."""
    monkeypatch.setattr("lingvo_lite.training.experiment.rehearse", lambda *_: None)
