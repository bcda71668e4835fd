import numpy as np
import pytest

from vrf_perception.verification import backbone, verifier


@pytest.fixture
def red_is_a_person(monkeypatch):
    """Stands in for the backbone: a crop shows a person if its middle is pure red. Holds each call's crops."""
    calls = []

    def evidence(self, crops):
        calls.append(crops)
        middles = [each[len(each) // 2, len(each) // 2] for each in crops]
        return np.array([6.0 if red > 20 > green else -6.0 for _, green, red in middles])

    monkeypatch.setattr(verifier, "CropFeatures", lambda *_: None)
    monkeypatch.setattr(verifier.Verifier, "evidence", evidence)
    return calls


@pytest.fixture
def no_backbone(monkeypatch, tmp_path):
    monkeypatch.setenv(backbone.FOLDER_VARIABLE, str(tmp_path / "empty"))


@pytest.fixture(scope="session")
def real_backbone():
    try:
        return backbone.read_backbone()
    except backbone.NoBackboneError:
        pytest.skip("the hub cannot be reached")
