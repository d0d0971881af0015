"""Each flag changes the answer, and to the one that the library gives."""

import io

import numpy as np
import pandas as pd
import pytest

import filterfm_jax as ffm
from filterfm_jax.cli.main import main

RNG = np.random.default_rng(0)
TIMES = np.cumsum(RNG.choice([0.1, 0.1, 0.3], 120))
Y = np.sin(TIMES[:, None] + [0, 0.1]) + 0.1 * RNG.standard_normal((120, 2))
Y[60, 0], Y[80:90, 1] = 9, Y[80, 1]
TABLE = pd.DataFrame({"t": TIMES, "a": Y[:, 0], "b": Y[:, 1]}).round(4)
KEYWORDS = {
    "--steadiness 0.7": {"steadiness": 0.7},
    "--expect-outliers": {"expect_outliers": True},
    "--max-rate a=2": {"max_rate": [2, np.nan]},
    "--on-change b": {"on_change": [1]},
    "--bandwidth 0.3": {"bandwidth": 0.3},
    "--noise-std 0.5": {"noise_std": 0.5},
    "--same a,b": {"same": [(0, 1)]},
    "--bounds=-0.9:9": {"bounds": (-0.9, 9)},
    "--no-time --exclude t": {"times": None},
}


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, flags):
        (tmp_path / "in.csv").write_text(text)
        assert main(["filter", str(tmp_path / "in.csv"), *flags.split()]) == 0
        return capsys.readouterr().out

    return run


def answer(model, **told):
    return model.filter(TABLE[["a", "b"]], **{"times": TABLE["t"]} | told).value


def estimates(printed, **spelling):
    return pd.read_csv(io.StringIO(printed), **spelling).filter(like="_est")


@pytest.mark.parametrize("flags", KEYWORDS)
@pytest.mark.parametrize("name", ["v4", "micro"])
def test_a_flag_is_its_keyword(run, name, flags):
    model, printed = ffm.load(name), run(TABLE.to_csv(index=False), f"--model {name} {flags}")
    expected = answer(model, **KEYWORDS[flags])
    np.testing.assert_allclose(estimates(printed), expected, atol=1e-3)
    assert np.abs(expected - answer(model)).max() > 0.01


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("x,y,z\nt,a,b\n1,2,3\n", "--header-line 2 --data-line 4"),
        ("x,y,z\n", "--names t,a,b --separator ,"),
    ],
)
def test_a_layout_can_be_spelled_out(model, run, header, flags):
    found = estimates(run(header + TABLE.to_csv(index=False, header=False), flags))
    assert list(found) == ["a_est", "b_est"]
    np.testing.assert_allclose(found, answer(model), atol=1e-3)


def test_no_group_takes_the_rows_of_two_ids_as_one_series(model, run):
    printed = run(TABLE.assign(id=["p", "q"] * 60).to_csv(index=False), "--no-group")
    np.testing.assert_allclose(estimates(printed), answer(model), atol=1e-3)
