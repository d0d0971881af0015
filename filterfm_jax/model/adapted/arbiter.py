"""Mixes an adapted answer with the zero-shot one, so that adapting cannot do much harm.

Two regressions each give the best share: that of the readings on the two priors, and that of the
truth on the two estimates. The second needs no truth, since what an estimate takes of a reading's
noise is its gain times the noise's variance (Stein). The smaller share counts.
"""

import sys

import numpy as np
from jaxtyping import Float

from filterfm_jax.arrays import Numbers, is_traced, namespace
from filterfm_jax.model.backends.protocol import Answer

Evidence = Float[Numbers, "2 2 channels"]
"""For each regression, the fading sums of its products and its squares, in noise variances."""
ByRow = Float[Numbers, "steps 2 2 channels"]

_KEPT = 1 - 1 / 300
_FIRST_SHARE, _HABIT = 0.6, 5.0  # The first share counts as so much evidence.
_FAVOUR = 1.2  # Anything under twice the best share still gains.
_ALIKE = 0.5  # The correlation of the two estimates' errors.
_BLOCK = 1024


def blank(channels: int) -> Evidence:
    return np.zeros((2, 2, channels), np.float32)


def _sums(start: Evidence, news: ByRow) -> ByRow:
    """After each row."""
    if is_traced(start, news):
        return sys.modules["jax"].lax.scan(lambda x, new: (_KEPT * x + new,) * 2, start, news)[1]
    sums = np.empty_like(news)
    for first in range(0, len(news), _BLOCK):
        part = news[first : first + _BLOCK]
        fading = _KEPT ** np.arange(1, len(part) + 1)[:, None, None, None]
        sums[first : first + _BLOCK] = fading * (start + np.cumsum(part / fading, axis=0))
        start = sums[first + len(part) - 1]
    return sums


def _news(y: Numbers, ours: Answer, plain: Answer) -> ByRow:
    xp, told = namespace(y, ours, plain), plain.accepted(y) & (plain.noise > 0)
    assert ours.prior is not None and plain.prior is not None and plain.prior_width is not None
    told &= plain.prior_width > 0

    def scaled(x: Numbers) -> Numbers:
        return (xp.where(told, xp.nan_to_num(x), 0) / xp.where(told, plain.noise, 1)).clip(
            -1e3, 1e3
        )

    def gain(value: Numbers, prior: Numbers) -> Numbers:
        miss = scaled(y - prior)
        return (scaled(value - prior) * miss / (miss**2 + 0.05)).clip(0, 1)

    before, after = scaled(ours.prior - plain.prior), scaled(ours.value - plain.value)
    taken = gain(ours.value, ours.prior) - gain(plain.value, plain.prior)
    pairs = (
        (scaled(y - plain.prior) * before, before**2),
        (scaled(y - plain.value) * after - taken, after**2),
    )
    return xp.stack([xp.stack(pair, 1) for pair in pairs], 1)


def _side(share: Numbers, ours: Numbers, plain: Numbers) -> Numbers:
    """Of a mixture's band. The two errors partly cancel."""
    ours, plain = share * ours, (1 - share) * plain
    xp, total = namespace(ours, plain), ours + plain
    part = ours / xp.where(total > 0, total, 1)
    return total * xp.sqrt(1 - 2 * (1 - _ALIKE) * part * (1 - part))


def mixed(evidence: Evidence, y: Numbers, ours: Answer, plain: Answer) -> tuple[Evidence, Answer]:
    """For rows of one series."""
    xp, news = namespace(evidence, y, ours, plain), _news(y, ours, plain)
    if xp is not np:
        news = sys.modules["jax"].lax.stop_gradient(news)
    sums = _sums(evidence, news)
    # The second regression must not see the noise of the very row that it weighs.
    known = xp.stack([sums[:, 0], xp.concatenate([evidence[None], sums[:-1]])[:, 1]], 1)
    products, squares = known[:, :, 0], known[:, :, 1]
    habit = (_HABIT * _FIRST_SHARE + products) / (_HABIT + squares)  # It gives way early.
    best = (_HABIT * habit + products) / (_HABIT + squares)
    share = (_FAVOUR * best.min(1)).clip(0, 1)
    answer = plain.mapped(lambda a, b: a + share * (b - a), ours)
    below, above = (
        _side(share, xp.abs(getattr(ours, x) - ours.value), xp.abs(getattr(plain, x) - plain.value))
        for x in ("lower", "upper")
    )
    band = {"lower": answer.value - below, "upper": answer.value + above}
    return sums[-1].astype(np.float32), answer._replace(**band)
