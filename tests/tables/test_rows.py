import numpy as np
import pytest

from filterfm_jax.tables.files import Spelling
from filterfm_jax.tables.rows import RowReader
from filterfm_jax.tables.selection import Choices

NAN = np.nan


def streamed(text, **choices):
    lines = enumerate(text.splitlines(keepends=True), 1)
    reader, rows = RowReader.from_start(lines, Spelling(), Choices(**choices))
    return reader.selection.channels, [reader.read(line).values for _, line in rows]


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        ("t,a,b\n.5,7\n1,2,3\n", {}, [[NAN, NAN], [2, 3]]),
        ("t,a,b\n@#!\n1,2,3\n", {}, [[NAN, NAN], [2, 3]]),
        ("t,a,b\ns,m,V\n1,2,3\n", {}, [[NAN, NAN], [2, 3]]),
        ("t,a,b\n0,5,x!\n1,2,3\n", {"columns": ["a", "b"]}, [[5, NAN], [2, 3]]),
        ("t,a,b\n0,5,\n1,2,3\n", {}, [[5, NAN], [2, 3]]),
        ("t,a,b\n0,5,6,\n1,2,3,\n", {}, [[5, 6], [2, 3]]),
        ("t;a;b;\n0;5,5;6;\n1;2;;\n", {}, [[5.5, 6], [2, NAN]]),
    ],
)
def test_an_untidy_start_does_not_decide_the_channels(text, choices, expected):
    channels, values = streamed(text, **choices)
    assert channels == ["a", "b"]
    np.testing.assert_array_equal(values, expected)


def test_a_stream_that_never_matches_its_first_line_is_refused():
    with pytest.raises(ValueError, match="No line up to 22 has a number among 1 field"):
        streamed("Logger ready\n" + "1,2\n" * 50)


def test_a_stream_joined_in_mid_line_is_refused():
    with pytest.raises(ValueError, match=r"first line has 2 field.*line 22 has 3.*mid-line"):
        streamed("5,6\n" + "1,2,3\n" * 50)


def test_garbled_rows_after_a_confirmed_width_never_end_a_stream():
    _, values = streamed("5,6\n7\n1,2\n" + "1,2,3\n" * 50 + "3,4\n")
    np.testing.assert_array_equal(values, [[5, 6], [NAN] * 2, [1, 2], *[[NAN] * 2] * 50, [3, 4]])
