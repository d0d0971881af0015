import pytest

from filterfm_jax.research import power_law

SYSTEMS = [164, 328, 656, 1312, 2623, 5245, 10490, 20980]


@pytest.mark.parametrize(
    ("table_8", "published"),
    [
        (
            [0.2624, 0.2417, 0.2270, 0.2174, 0.2102, 0.2050, 0.2051, 0.1996],
            (0.1961, 1.0957, 0.5496, 0.9976),
        ),
        (
            [0.3086, 0.2804, 0.2661, 0.2554, 0.2479, 0.2426, 0.2417, 0.2366],
            (0.2346, 1.7555, 0.6227, 0.9977),
        ),
    ],
)
def test_the_fit_recovers_the_papers_from_its_table_8(table_8, published):
    assert tuple(power_law.fit(SYSTEMS, table_8)) == pytest.approx(published, rel=0.006)
