"""Files as users save them give the clean file's numbers, or a message that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest

from filterfm_jax.tables.files import Spelling, read_table
from filterfm_jax.tables.grids import continued
from filterfm_jax.tables.output import write_csv
from filterfm_jax.tables.selection import Choices, select
from filterfm_jax.tables.suspects import suspicions

CLEAN = "t,a,b\n0,1.5,-20.25\n1,,1234.5\n3,0.125,7\n4,2.5,8\n"
READINGS = [[1.5, -20.25], [np.nan, 1234.5], [0.125, 7], [2.5, 8]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "spaces": CLEAN.replace(",,", ",nan,").replace(",", "   "),
    "decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "titles": "Logger export\nRate,100\n\n" + CLEAN,
    "padded title": "Run 7,,\n,,\n" + CLEAN,
    "units": CLEAN.replace("b\n", "b\ns,Volt,m/s\n"),
    "no units": CLEAN.replace("b\n", "b\n,-,-\n"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n").replace("3,0", ",,,,\n\n3,0"),
    "trailing separator": CLEAN.replace("\n", ",\n").replace("b,", "b"),
    "missing word": CLEAN.replace(",,", ",N/A,"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "commented header": "# " + CLEAN,
}


def read(tmp_path, text, spelling=None, **choices):
    path = tmp_path / "data.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return select(read_table(path, spelling or Spelling()), Choices(**choices))


def assert_clean(found):
    assert (found.time_columns, found.channels) == (["t"], ["a", "b"])
    np.testing.assert_array_equal(found.times, [0, 1, 3, 4])
    np.testing.assert_array_equal(found.readings, READINGS)


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_numbers(tmp_path, form):
    assert_clean(read(tmp_path, FORMS[form]))


def test_binary_formats_give_the_clean_numbers(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_excel(tmp_path / "data.xlsx", index=False, startrow=2)
    frame.set_index("t").to_parquet(tmp_path / "data.parquet")
    np.save(tmp_path / "data.npy", frame.to_records(index=False))
    for path in tmp_path.iterdir():
        assert_clean(select(read_table(path, Spelling()), Choices()))


def test_pickled_arrays_are_refused(tmp_path):
    np.save(tmp_path / "data.npy", np.array([{}]))
    with pytest.raises(ValueError, match="pickled objects"):
        read_table(tmp_path / "data.npy", Spelling())


@pytest.mark.parametrize(
    ("text", "channels", "readings"),
    [
        ("x-axis,1,2\nsecond,Volt,Volt\n-1E-6,+2.0E+00,3\n0,4,5\n", ["1", "2"], [[2, 3], [4, 5]]),
        ("1.5,7\n2.5,3\n", ["column1", "column2"], [[1.5, 7], [2.5, 3]]),
        ("0,1\n0.5,7\n2.5,3\n", ["0", "1"], [[0.5, 7], [2.5, 3]]),
        ("level\n1,5\n\n2,25\n\n", ["level"], [[1.5], [np.nan], [2.25]]),
        ("a,b\nNaN,NaN\n1.5,2\n4,2\n", ["a", "b"], [[np.nan] * 2, [1.5, 2], [4, 2]]),
        ("#,site,v\n1,north,5\n2,north,3\n3,south,4\n", ["v"], [[5], [3], [4]]),
        ("v\n5572094.123456789\n0.1\n", ["v"], [[5572094.123456789], [0.1]]),
    ],
)
def test_unusual_headers_and_columns(tmp_path, text, channels, readings):
    found = read(tmp_path, text)
    assert found.channels == channels
    np.testing.assert_array_equal(found.readings, readings)


@pytest.mark.parametrize(
    ("header", "stamps", "seconds"),
    [
        ("when", ["2026-03-29T01:30:00+01:00", "2026-03-29T03:30:00+02:00"], 3600),
        ("when", ["12/03/2026 23:59:30", "13/03/2026 00:00:00"], 30),
        ("when", ["3/12/26 11:00 PM", "3/13/26 1:00 AM", "4/1/26 1:00 AM"], 7200),
        ("when", ["24/07/30 21:00:00", "24/07/31 21:00:00", "24/08/01 21:00:00"], 86400),
        ("when", ["01/02/2026 10:00", "01/02/2026 10:05"], 300),
        ("when", ["5 Mar 2026 10:00", "6 Mar 2026 10:00"], 86400),
        ("Date;Time", ["13/03/2004;18.00.00", "14/03/2004;19.00.00"], 90000),
        ("clock", ["10:00:00,250", "10:00:01,000"], 0.75),
        ("timestamp", ["1700000000000000001", "1700000000000000004"], 3),
    ],
)
def test_times(tmp_path, header, stamps, seconds):
    found = read(tmp_path, f"{header};v\n" + "".join(f"{stamp};1,5\n" for stamp in stamps))
    assert found.channels == ["v"]
    assert found.times[1] - found.times[0] == seconds


@pytest.mark.parametrize(
    ("text", "message", "spelling", "choices"),
    [
        ("d,v\n01/02/2026,1\n01/03/2026,5\n", "--time-format", {}, {"time_format": "%d/%m/%Y"}),
        ("t,v\n2,1\n1,5\n3,4\n", "backwards at row 3.*--sort", {}, {"sort": True}),
        ("t,v\n1,1\n,5\n2,3\n", "Row 3 has no readable time", {}, {"time": ()}),
        ("t;v\n1;1,234\n2;5,678\n", "--decimal", {"decimal": ","}, {}),
        ("t,v\n1,ERR\n2,1\n3,5\n4,2\n", "row 2 holds 'ERR'", {}, {"na_values": ["ERR"]}),
        ("t,\xb0C\n1,2\n2,5\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, {}),
    ],
)
def test_doubts_name_the_flag_that_settles_them(tmp_path, text, message, spelling, choices):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
    assert read(tmp_path, text, Spelling(**spelling), **choices).readings[:, -1].size > 1


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("a,b\n", "No rows"), (CLEAN + "5,1,2,3\n", "line 6"), ("a,a\n1,2\n", "two")],
)
def test_broken_files_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_sentinels_and_wraps_draw_a_warning_and_ordinary_data_none():
    values = np.random.default_rng(0).normal(900, 100, 300).round()
    assert not list(suspicions("v", values, False))
    (warning,) = suspicions("v", np.where(np.arange(300) % 50 < 4, -200, values), False)
    assert "--na-values v=-200" in warning
    heading = np.arange(0, 900, 7.0) % 360
    assert "--angles v:deg" in next(suspicions("v", heading, False))
    assert not list(suspicions("v", heading, True))


def test_formulas_stay_text_and_numbers_stay_numbers():
    file = io.StringIO()
    write_csv(pd.DataFrame({"=cmd()": ["-1.5", "@x", "-2+3"]}), file)
    assert file.getvalue().split() == ["'=cmd()", "-1.5", "'@x", "'-2+3"]


@pytest.mark.parametrize(
    ("times", "time_format", "expected"),
    [
        (["0.5", "0.75"], None, ["1.0", "1.25"]),
        (["4.8", "4.9"], None, ["5.0", "5.1"]),
        (["-2.3e-7", "-1.2e-7"], None, ["-1e-08", "1e-07"]),
        (["1700000000.1", "1700000000.2"], None, ["1700000000.3", "1700000000.4"]),
        (["1700000000000000001", "1700000000000000003"], None, [f"17{n:017}" for n in (5, 7)]),
        (["2024-02-27", "2024-02-28"], None, ["2024-02-29", "2024-03-01"]),
        (["2026-01-01T23:00", "2026-01-01T23:30"], None, ["2026-01-02T00:00", "2026-01-02T00:30"]),
        (["20260130", "20260131"], "%Y%m%d", ["20260201", "20260202"]),
        (pd.to_datetime(["2026-12-30", "2026-12-31"]), None, ["2027-01-01", "2027-01-02"]),
        (["30/01/2026", "31/01/2026"], None, ["01/02/2026", "02/02/2026"]),
        (["01/02/2026 10:00", "01/02/2026 10:05"], None, ["", ""]),
        (["1960-12-01", "1961-01-01"], None, ["1961-02-01", "1961-03-01"]),
        (["2023-11-30", "2023-12-31"], None, ["2024-01-31", "2024-02-29"]),
        (["2023-01-15", "2023-04-15"], None, ["2023-07-15", "2023-10-15"]),
        (["2019-01-01", "2020-01-01"], None, ["2021-01-01", "2022-01-01"]),
        (["2023-01-01", "2023-01-29"], None, ["2023-02-26", "2023-03-26"]),
        (["1960-11", "1960-12"], None, ["1961-01", "1961-02"]),
        (["1960M11", "1960M12"], None, ["1961M01", "1961M02"]),
        (["May 1960", "June 1960"], None, ["July 1960", "August 1960"]),
        (["1960Q3", "1960Q4"], None, ["1961Q1", "1961Q2"]),
        (["19601201", "19610101"], None, ["19610201", "19610301"]),
        (["1701388800", "1704067200"], None, ["1706745600", "1709251200"]),
        (["20190101:2200", "20190101:2300"], None, ["20190102:0000", "20190102:0100"]),
        (
            pd.date_range("2026-03-27", periods=2, tz="Europe/Paris"),
            None,
            ["2026-03-29 00:00:00+01:00", "2026-03-30 00:00:00+02:00"],
        ),
    ],
)
def test_a_forecast_continues_the_clock_in_its_own_spelling(times, time_format, expected):
    table = pd.DataFrame({"time": times, "a": [0.1, 0.3]})
    choices = Choices(time_format=time_format)
    later, _ = next(continued(table, select(table, choices), 2, None, time_format))
    assert later["time"].astype(str).tolist() == expected
