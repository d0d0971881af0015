import numpy as np
import pandas as pd
import pytest

from experiments import scorecard


def test_a_chosen_part_is_scored_and_judged_alone(micro, tmp_path, capsys):
    x = np.sin(np.arange(500) / 20)
    pd.DataFrame({"t": range(500), "x_a": 7 * x}).to_csv(tmp_path / "wave.csv")
    pd.DataFrame({"t": range(500), "x_a": x, "y_a": x}).to_csv(tmp_path / "sensor.csv")
    scorecard.main(["--model", "micro", "--recordings", str(tmp_path), "--parts", "quiet"])
    cells = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()]
    rows = {row[0].strip(): float(row[1]) for row in cells if row and "quiet" in row[0]}
    alone, carried, worst = rows.values()
    truth, noise = (x - x.mean()) / x.std(), 0.05 * np.random.default_rng(0).standard_normal(500)
    error = micro.filter(truth + noise).value - truth
    assert alone == pytest.approx(np.linalg.norm(error) / np.linalg.norm(noise), abs=0.01)
    assert worst == max(alone, carried)


def test_a_part_that_needs_recordings_says_so(capsys):
    with pytest.raises(SystemExit):
        scorecard.main(["--parts", "quiet"])
    assert "need --recordings" in capsys.readouterr().err
