"""Wrote `format1/`. Run it in a checkout of df01797: python record_format1.py FOLDER.

The files stand for what users have stored. If a test on them fails, write a migration.
"""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import calls
import jax
import numpy as np
from filterfm_jax.network import paper
from filterfm_jax.network.config import PaperConfig, StreamingConfig
from filterfm_jax.network.stream import Stream

import filterfm_jax as ffm
from configs import pretrain, studies
from experiments.studies.learned import training_config
from experiments.studies.ledger import Ledger
from filterfm_jax.research.baselines.config import TABLE_2
from filterfm_jax.research.training import loop, plan

folder, v1, answers = Path(sys.argv[1]), ffm.load("v1"), {}
y, times = calls.recording(3)

for channels in calls.CHANNELS:
    for call in calls.CALLS:
        answers[f"{call}{channels}"] = calls.answer(v1, call, channels)


def pin(name, model, rows):
    """A model folder, a state saved half way through `rows`, and the answers to all of them."""
    model.save(folder / name)
    model = ffm.load(folder / name)
    state, found = model.init(3), []
    for row in range(rows):
        if row == rows // 2:
            model.save_state(state, folder / f"{name}.state")
        state, estimate = model.step(state, y[row])
        found.append(calls.stacked(estimate))
    answers[name] = np.array(found)


def shaken(params):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: np.float32(x + 0.05 * rng.standard_normal(x.shape)), params)


key = jax.random.key(0)
small = StreamingConfig(width=4, ffn_width=4, mixer="attention", muted_experts=("field", "lattice"))
pin("streaming", ffm.Model(shaken(Stream(small, 1).init_params(key)), small, ""), 70)
tiny = PaperConfig(width=4, ffn_width=4, heads=2, window=20, patch_length=5, max_channels=4)
pin("paper", ffm.Model(shaken(paper.init_params(tiny, key)), tiny, ""), 20)
base = StreamingConfig(width=4, ffn_width=4, cross_scale=False)
base = ffm.Model(shaken(Stream(base, 1).init_params(key)), base, "")
pin("tuned", ffm.finetune(base, y, np.sin(times[:, None] * [0.13, 0.31]), steps=30), 70)

lines = [f"{t},{a},{b},{c}\n" for t, (a, b, c) in zip(times[:40], y, strict=False)]
command = [sys.executable, "-m", "filterfm_jax.cli", "filter", "-", "--state"]
subprocess.run([*command, folder / "live.state"], input="".join(["t,a,b,c\n", *lines]), text=True)

learning = dataclasses.replace(studies.smoke().learning, steps=3, batch_size=4, width_share=0.06)
readings = 0.1 * np.sin(np.arange(60)[:, None] * [0.1, 0.2])
for name in sorted(set(TABLE_2) - {"llmfilter"}):
    task = plan.make_task(training_config(name, ("selkov",), learning))
    task.export(shaken(task.init_params(key)), folder / name)
    answers[name] = task.load(folder / name).filter(readings).value

run = dataclasses.replace(pretrain.smoke(), model=base.config, steps=4, optimizer="adamw")
loop.train(run, plan.make_task(run), folder / "run")
shutil.make_archive(folder / "run", "zip", folder / "run")
shutil.rmtree(folder / "run")

ledger = Ledger(folder / "experiment")
ledger.cell({"method": "raw", "protocol": "causal", "setting": "tuned"}, [20], lambda: {"rmse": 2})

np.savez_compressed(folder / "answers.npz", **{k: np.float32(x) for k, x in answers.items()})
