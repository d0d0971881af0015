"""The timings run on both models, at sizes too small for their figures to mean anything."""

import pytest

from experiments.timing import inference


@pytest.fixture
def models(model, micro, monkeypatch):
    for name, size in (("_STEPS", 20), ("_FULL_MEMORY", 100), ("_FACE_MESH", 12)):
        monkeypatch.setattr(inference, name, size)
    return {"v4": model, "micro": micro}


def test_each_models_step_is_timed_against_its_own_target(models, monkeypatch):
    monkeypatch.setattr(inference, "seconds", lambda *calls, repeats: [x() or 1 for x in calls])
    rows = list(inference.streaming(models))
    assert [(x.value, x.most) for x in rows] == [(1, 1), (1, 0.5)]


def test_a_wide_frame_is_timed(models):
    rows = list(inference.frames(models))
    assert [x.measure.split(":")[0] for x in rows] == ["v4", "micro"]
    assert all(x.value > 0 for x in rows)
