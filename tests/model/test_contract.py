"""The shipped model's interface."""

import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import rough

import filterfm_jax as ffm

RNG = np.random.default_rng(0)
CLEAN = np.sin(np.arange(300)[:, None] * [0.05, 0.11, 0.3, 0.02] + 1)
Y = CLEAN + 0.2 * RNG.standard_normal(CLEAN.shape)
TIMES = np.cumsum(RNG.choice([0, 0.5, 0.5, 0.5, 1], 300))
HOLED = np.where(RNG.random(Y.shape) < 0.1, np.nan, Y)


def assert_same(actual, expected, atol=2e-3):
    for name, field in vars(expected).items():
        if field is None:
            continue
        slack = 10 if name == "surprise" else 1
        np.testing.assert_allclose(getattr(actual, name), field, atol=slack * atol, err_msg=name)


def stepped(model, state, y, intervals=None, **options):
    found = []
    for index, row in enumerate(y):
        state, estimate = model.step(
            state, row, None if intervals is None else intervals[index], **options
        )
        found.append(estimate)
    return state, jax.tree.map(lambda *rows: np.stack(rows), *found)


def test_step_equals_filter_with_every_option(model):
    hint = [0.2, np.nan, 0.2, np.nan]
    whole = model.filter(HOLED, times=TIMES, noise_std=hint, angles=(1,))
    intervals = np.diff(TIMES, prepend=0)
    assert_same(
        stepped(model, model.init(4, angles=(1,)), HOLED, intervals, noise_std=hint)[1], whole
    )


def test_traced_weights_and_times_are_the_ones_that_count(model):
    other = rough.shaken(model, 0.05)
    run = jax.jit(lambda model, times: model.filter(Y, times=times))
    for weights in (model, other):
        assert_same(run(weights, TIMES), weights.filter(Y, times=TIMES))
    assert np.abs(other.filter(Y).value - model.filter(Y).value).max() > 0.05


def test_jit_of_vmap_with_the_model_as_an_argument(model):
    batch = np.stack([Y, HOLED])
    traced = jax.jit(jax.vmap(lambda m, y: m.filter(y), (None, 0)))(model, batch)
    assert_same(traced, model.filter(batch))
    assert_same(jax.tree.map(lambda x: x[1], traced), model.filter(HOLED))


def test_step_inside_scan_and_vmap_under_strict_settings(model):
    @jax.jit
    @jax.vmap
    def run(y):
        return jax.lax.scan(model.step, model.init(4), y)[1]

    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        found = jax.device_get(run(Y[None, :50]))
    assert_same(jax.tree.map(lambda x: x[0], found), model.filter(Y[:50]))


def test_constants_can_be_filtered_while_tracing(model):
    total = jax.jit(lambda x: x + model.filter(Y).value[-1])(0.0)
    np.testing.assert_allclose(total, model.filter(Y).value[-1], rtol=1e-6)


def test_channel_order_offsets_and_units_do_not_matter(model):
    order, scale = [2, 0, 3, 1], np.array([1e-9, 1e9, 0.01, 1])
    offset = np.array([0, -3e12, 5_572_094, 0])
    moved = model.filter((Y * scale + offset)[:, order])
    plain = model.filter(Y)
    np.testing.assert_allclose(
        (moved.value - offset[order]) / scale[order], plain.value[:, order], atol=2e-3
    )
    streamed = stepped(model, model.init(4), (Y * scale + offset)[:40])[1]
    np.testing.assert_allclose((streamed.value - offset) / scale, plain.value[:40], atol=2e-3)


def test_the_unit_of_time_only_scales_the_rate(model):
    seconds = model.filter(Y, times=TIMES)
    clock = np.datetime64("2026-01-01", "ns") + (1e9 * TIMES).astype("m8[ns]")
    assert_same(model.filter(Y, times=clock), seconds)
    milliseconds = model.filter(Y, times=1.7e12 + 1000 * TIMES)
    np.testing.assert_allclose(milliseconds.value, seconds.value, atol=2e-3)
    np.testing.assert_allclose(1000 * milliseconds.rate[5:], seconds.rate[5:], atol=2e-3)


def test_nan_inf_and_masks_all_mean_no_reading(model):
    expected = model.filter(HOLED)
    assert_same(model.filter(np.nan_to_num(HOLED, nan=-np.inf)), expected, 0)
    assert_same(model.filter(np.ma.masked_array(Y, np.isnan(HOLED))), expected, 0)
    np.testing.assert_array_equal(np.isnan(expected.surprise), np.isnan(HOLED))


def test_one_dimensional_input_is_one_channel_and_empty_ones_cost_it_little(model):
    alone, beside = model.filter(list(Y[:, 0])), model.filter(Y * [1, np.nan, np.nan, np.nan])
    assert alone.value.shape == (300,)
    assert_same(jax.tree.map(lambda x: x[:, 0], model.filter(Y[:, :1])), alone, 0)
    assert np.isnan(beside.value[:, 1:]).all()
    assert (beside.value - CLEAN)[:, 0].std() < 1.15 * (alone.value - CLEAN[:, 0]).std()


def test_a_channel_on_change_keeps_its_own_outliers_and_no_other_channels(micro):
    y = Y[:, :2] + 50 * (np.arange(300) == 150)[:, None]
    for held in (0, 1):
        found = micro.filter(y, on_change=[held], expect_outliers=True).value
        own = micro.filter(y[:, held], on_change=[0], keep_outliers=True).value
        other = micro.filter(y[:, 1 - held], expect_outliers=True).value
        np.testing.assert_allclose(found[:, [held, 1 - held]].T, [own, other], atol=1e-3)


def test_equal_first_stamps_leave_no_trace_of_the_unit_of_time(either):
    times = np.maximum(np.arange(300.0), 3)
    usual, tiny = (either.filter(Y, times=unit * times).value for unit in (1, 1e-7))
    np.testing.assert_allclose(tiny, usual, atol=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_wild_input_gives_finite_ordered_quantiles(either, seed):
    rng = np.random.default_rng(seed)
    y = rng.standard_cauchy((600, 4)) ** rng.integers(1, 6, 4) * 10.0 ** rng.integers(-9, 9, 4)
    y[:, 0] = np.repeat(y[:20, 0], 30)
    y[1:][rng.random((599, 4)) < 0.3] = np.nan
    found = either.filter(y, times=np.cumsum(rng.choice([0, 1e-3, 1, 1, 1, 1e7], 600)), period=1)
    assert np.isfinite([found.lower, found.upper, found.rate]).all()
    assert ((found.lower <= found.value) & (found.value <= found.upper)).all()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros((2, 2, 2, 2)), {}, r"\[B, T, M\], but has shape \(2, 2, 2, 2\)"),
        (np.zeros((0, 4)), {}, "y is empty"),
        (["a", "b"], {}, "y must be an array of numbers"),
        (Y * 1j, {}, "y must hold real numbers"),
        (Y, {"times": TIMES[:-1]}, r"times must have shape \(300,\)"),
        (Y[:3], {"times": [0, 2, 1]}, "times goes backwards at row 2"),
        (Y[:3], {"times": [0, np.nan, 1]}, "times is not finite at row 1"),
        (Y, {"period": 0}, "period must be one positive number"),
        (Y, {"noise_std": [1, 2]}, r"noise_std must be a scalar or have shape \(4,\)"),
        (Y, {"noise_std": -1}, "noise_std must be finite and not negative"),
        (Y, {"angles": (4,)}, "angles must list channel numbers below 4"),
    ],
)
def test_bad_input_is_named(model, y, options, message):
    with pytest.raises(ValueError, match=message):
        model.filter(y, **options)


def test_bad_steps_are_named(model):
    with pytest.raises(ValueError, match=r"y must have shape \(4,\)"):
        model.step(model.init(4), np.zeros(3))
    with pytest.raises(ValueError, match="dt must be one finite number that is not negative"):
        model.step(model.init(4), np.zeros(4), dt=-1)


def test_a_saved_state_resumes_exactly(model, tmp_path):
    state, _ = stepped(model, model.init(4), Y[:37])
    model.save_state(state, tmp_path / "stream")
    resumed = stepped(model, model.load_state(tmp_path / "stream"), Y[37:70])[1]
    assert_same(resumed, stepped(model, state, Y[37:70])[1], 0)

    ffm.Model(jax.tree.map(lambda x: 2 * x, model.params), model.config, "").save(
        tmp_path / "other"
    )
    with pytest.raises(ValueError, match=f"saved with weights {model.fingerprint}"):
        ffm.load(tmp_path / "other").load_state(tmp_path / "stream")


def test_a_saved_model_is_the_same_model(model, tmp_path):
    for _ in range(2):
        model.save(tmp_path / "copy")
    assert sorted(p.name for p in (tmp_path / "copy").iterdir()) == [
        "config.json",
        "model.safetensors",
    ]
    assert_same(ffm.load(tmp_path / "copy").filter(Y), model.filter(Y), 0)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "is damaged"),
        ("model.safetensors", lambda data: data[:-4] + b"oops", "do not match its checksum"),
        ("config.json", lambda data: data[:20], "config.json is damaged"),
        (
            "config.json",
            lambda data: data.replace(b'"rows": 4', b'"rows": 5'),
            "does not describe",
        ),
        ("config.json", lambda _: json.dumps({"format_version": 99}).encode(), "format version 99"),
    ],
)
def test_a_damaged_model_is_named(model, tmp_path, name, damage, message):
    model.save(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        ffm.load(tmp_path)


def test_frames_keep_their_index_order_and_groups(model):
    clock = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(300) // 2, "s")
    frame = pd.DataFrame(Y, clock, list("abcd")).assign(unit=["p", "q"] * 150, row=range(300))
    found = model.filter_frame(frame, group="unit")
    pd.testing.assert_frame_equal(found[frame.columns], frame)
    assert list(found.columns[6:9]) == ["a_est", "a_q10", "a_q90"]
    assert "row_est" not in found
    np.testing.assert_allclose(found["c_est"].to_numpy()[1::2], model.filter(Y[1::2]).value[:, 2])


@pytest.mark.slow
def test_the_exported_step_runs_without_this_package(model, tmp_path):
    (tmp_path / "step.jax").write_bytes(model.export(4).serialize())
    np.save(tmp_path / "y.npy", Y[:40].astype(np.float32))
    program = """
import sys, jax, numpy as np
step = jax.export.deserialize(bytearray(open("step.jax", "rb").read()))
state, call = np.zeros(step.in_avals[0].shape, np.float32), jax.jit(step.call)
for y in np.load("y.npy"):
    state, estimate = call(np.asarray(state), y, np.float32(np.nan), np.full(4, np.nan, np.float32))
assert not {"filterfm_jax", "flax"} & set(sys.modules)
np.save("value.npy", estimate["value"])
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(
        np.load(tmp_path / "value.npy"), model.filter(Y).value[39], atol=2e-3
    )
