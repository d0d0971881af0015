import numpy as np
import pytest

from filterfm_jax.tables.files import Spelling
from filterfm_jax.tables.rows import RowReader
from filterfm_jax.tables.selection import Choices

NAN = np.nan


def streamed(text, **choices):
    lines = enumerate(text.splitlines(keepends=True), 1)
    reader, taken = RowReader.from_start(lines, Spelling(), lambda _: Choices(**choices))
    rows = [reader.read(line, None) for _, line in (*taken, *lines)]
    return reader.selection.channels, [row.values for row in rows]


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
