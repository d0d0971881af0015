"""Wrote `v3/`. Run it in a checkout of d293bf5: python record_v3.py FOLDER.

The files stand for what users have stored. If a test on them fails, write a migration.
"""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import record_v2

import filterfm_jax as ffm
from configs import pretrain
from filterfm_jax.research.training import loop, plan
from filterfm_jax.store.settings import replaced


def learned_models(folder):
    """Each with a stream that was saved part of the way through, and the answers after that."""
    (y, force), cut, found = record_v2.spring(record_v2.LAST), record_v2.SAVED_AT, {}
    long, pushes = record_v2.spring(3000)
    adapted = ffm.adapt(ffm.load(), long, inputs=pushes)
    total = ffm.load().smooth(long, inputs=pushes).value.sum(1)
    tuned = ffm.finetune(adapted, long, total, inputs=pushes, steps=30)
    assert {"primer", "correction", "adapter"} <= set(tuned.params), set(tuned.params)
    tuned.save(folder / "tuned")
    state = tuned.advance(tuned.init(2, num_inputs=1), y[:cut], inputs=force[:cut])[0]
    tuned.save_state(state, folder / "tuned.state")
    found["tuned"] = record_v2.resumed(tuned, folder / "tuned.state")
    return found


def stopped_run(folder, name, config):
    """Stores it after its first step, and gives the losses with which it then went on."""
    loop.train(config, plan.make_task(config), Path(name), deadline=0)
    shutil.make_archive(folder / f"{name}-run", "zip", name)
    loop.train(config, plan.make_task(config), Path(name))
    log = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())
    return {f"{name} run": [x["loss"] for x in log if "loss" in x]}


def runs(folder):
    """They have few predictors, which is quick to compile. The second builds on the first."""
    base = replaced(pretrain.smoke(), {"steps": 3, "log_every": 1, "validation_batches": 1})
    front_end = replaced(base.model.front_end, {"predictors": base.model.front_end.predictors[:1]})
    model = replaced(base.model, {"front_end": front_end, "width": 4, "ffn_width": 4})
    first = replaced(base, {"model": model, "warmup_steps": 0, "optimizer": "adamw"})
    second = dataclasses.replace(
        first,
        preset="postfilter",
        model=replaced(model, {"postfilter": pretrain.postfilter().model.postfilter}),
        init_from="v2-model",
        buckets=((1, 96, 4, 1),),
    )
    found = stopped_run(folder, "v2", first)
    shutil.copytree("v2/model", folder / "v2-model")
    shutil.move("v2/model", "v2-model")
    return found | stopped_run(folder, "v3", second)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.chdir(tempfile.mkdtemp())
    answers = learned_models(target) | runs(target)
    np.savez_compressed(target / "answers.npz", **{k: np.float32(x) for k, x in answers.items()})
