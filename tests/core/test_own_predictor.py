"""A predictor from outside the package is trained, stored and streamed, in JAX."""

import dataclasses
import json
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest

import filterfm_jax as ffm
from configs import pretrain
from filterfm_jax.core.config import MICRO
from filterfm_jax.core.predictors.protocol import Predictor
from filterfm_jax.evaluation.metrics import rmse
from filterfm_jax.research.training import loop, plan
from filterfm_jax.systems.everyday.streams import EverydaySize, Stream, Streams

pytestmark = pytest.mark.slow


@dataclasses.dataclass(frozen=True)
class Seasons(Predictor):
    """Predicts the running mean of the readings at the same place in earlier seasons."""

    predictions: ClassVar[int] = 1
    season: int = 24

    def init(self, sizes):
        return jnp.zeros((sizes.channels, self.season))

    def predict(self, means, context):
        return means, means[:, :1]

    def update(self, means, context, reading):
        newest = means[:, 0] + 0.4 * (reading.value - means[:, 0])
        return jnp.column_stack([means[:, 1:], newest]) - reading.origin_step[:, None]


def seasonal(rng):
    """No trend filter can foresee it."""
    x = np.resize(rng.standard_normal(7), (400, 1))
    y, yes = x + 0.1 * rng.standard_normal(x.shape), np.ones(x.shape, bool)
    given = y, np.ones(400), np.nan * y, y[:, :0], 0, False
    known = *given, np.arange(400.0), x, y, 0 * y + 0.1, yes, yes
    return Stream(*known, *[~yes] * (len(Stream._fields) - len(known)))


def test_it_is_scored_mixed_stored_and_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(Streams, "draw", lambda self, rng: seasonal(rng))
    config = dataclasses.replace(
        pretrain.smoke(),
        model=dataclasses.replace(MICRO, predictors=(Seasons(7),), encoder=(8,), hidden=8),
        data=EverydaySize(systems=()),
        optimizer="adamw",
        learning_rate=0.01,
        steps=100,
        batch_size=4,
        validation_batches=1,
        warmup_steps=5,
        checkpoint_every=100,
    )
    loop.train(config, plan.make_task(config), tmp_path)
    stored = json.loads((tmp_path / "model/config.json").read_text())["network"]
    assert stored["predictors"] == [{"name": "Seasons", "season": 7}]

    model, stream = ffm.load(tmp_path / "model"), seasonal(np.random.default_rng(0))
    assert (model.backend, model.config) == ("jax", config.model)
    state, first = model.advance(model.init(1), stream.readings[:200])
    model.save_state(state, tmp_path / "state")
    found = model.stream(state=model.load_state(tmp_path / "state")).advance(stream.readings[200:])
    assert rmse(found.value, stream.truth[200:]) < 0.85 * rmse(stream.readings, stream.truth)
    whole = model.filter(stream.readings, times=stream.times).value
    np.testing.assert_allclose(np.vstack([first.value, found.value]), whole, atol=1e-4)
