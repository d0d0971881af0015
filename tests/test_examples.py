import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("latency", 0.6),
        ("two_sensors", 0.8),
        ("motion_capture", 0.02),
        pytest.param("tilt", 0.3, marks=pytest.mark.slow),
        pytest.param("imu_and_gps", 0.8, marks=pytest.mark.slow),
        pytest.param("ranges_and_odometry", 0.3, marks=pytest.mark.slow),
    ],
)
def test_it_beats_the_raw_sensor(name, share):
    found = run(name)
    assert found["error"] < share * found["raw_error"]
    if robot := found.get("robot"):
        assert abs(robot.params["scale"] - 1.05) < 3 * robot.standard_errors["scale"] < 0.01


def test_the_alarm_names_the_faulty_sensor_alone(capsys):
    run("sensor_alarm")
    assert re.fullmatch(r"Sensor b .*'offset' in rows 150\d to 1\d+\.\n", capsys.readouterr().out)
