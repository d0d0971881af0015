import filterfm_lite
import numpy as np

truth = np.sin(np.arange(1000)[:, None] * [0.02, 0.05])
readings = truth + np.random.default_rng(0).normal(0, 0.2, truth.shape)

stream = filterfm_lite.Filter(2, model="micro")
estimates = np.array([stream.step(row, dt=0.01).value for row in readings])

raw, filtered = np.std(readings - truth), np.std(estimates - truth)
print(f"raw error {raw:.3f}, filtered error {filtered:.3f}")
assert filtered < raw
