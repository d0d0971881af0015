"""Batches that other processes simulate."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from configs import pretrain, shipped
from filterfm_jax.research.training import pipeline, plan, reservoir
from filterfm_jax.systems.everyday.streams import EverydaySize
from filterfm_jax.systems.mixture import Mixture

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_run_gets_each_remaining_batch_in_order(workers):
    data = Mixture(walk_weight=1.0, widths=(4,), channels_per_row=4)
    config = dataclasses.replace(shipped.samples(), data=data, steps=14, data_workers=workers)
    task = plan.make_task(config)
    with pipeline.prefetched(config, task, 2) as batches:
        np.testing.assert_equal(list(batches), [task.batch(n, range(1)) for n in range(2, 14)])


def test_the_reservoir_turns_over_and_draws_harmed_windows_more_but_weighs_them_less():
    config = dataclasses.replace(
        pretrain.micro_gpu(),
        data=EverydaySize(systems=()),
        batch_size=48,
        shard_steps=3,
        shards_kept=2,
        data_workers=1,
    )
    task = plan.make_task(config)
    starts, harm = np.zeros((task.shard_size, 1)), 2.0 * (np.arange(task.shard_size) % 6 == 0)
    vars(task)["_rehearsal"] = lambda *_: (starts, harm)

    def known(shard):
        found = task.simulated("train", shard, task.shard_size)["targets"]
        return {x.tobytes(): (shard, n % 6 == 0) for n, x in enumerate(found)}

    windows, drawn = {}, []
    for shard in range(5):
        windows |= known(shard)
    with reservoir.drawn(task, 0, lambda: task.starting) as batches:
        for step, batch in enumerate(map(jax.device_get, itertools.islice(batches, 15))):
            found = [windows[x.tobytes()] for x in batch["targets"]]
            assert {shard for shard, _ in found} == {max(step // 3 - 1, 0), step // 3}
            drawn += [(x[1], weight) for x, weight in zip(found, batch["weight"], strict=True)]
    harmed, weights = np.transpose(drawn)
    assert harmed.mean() > 0.6
    assert np.average(harmed, weights=weights) == pytest.approx(0.2, abs=0.12)
