"""Mixes an adapted answer with the zero-shot one, so that adapting cannot do much harm.

Two regressions each give the best share: that of the readings on the two priors, and that of the
truth on the two estimates. The second needs no truth, since what an estimate takes of a reading's
noise is its gain times the noise's variance (Stein). The smaller share counts.
"""

import dataclasses
import sys

import numpy as np
from jaxtyping import Float

from filterfm_jax.interface.arrays import Numbers, namespace
from filterfm_jax.stages import recursions
from filterfm_jax.stages.protocol import Answer, Arbitration, Rows, Stage, Start, State

ByRow = Float[Numbers, "series steps 2 2 channels"]
"""For each regression, its products and its squares, in noise variances."""

_KEPT = 1 - 1 / 300
_ALIKE = 0.5  # The correlation of the two estimates' errors.


def _news(y: Numbers, ours: Answer, plain: Answer, far_apart: float) -> ByRow:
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
    weight = 1 / (1 + (before / far_apart) ** 2)
    return xp.stack([xp.stack([weight * x for x in pair], 2) for pair in pairs], 2)


def _side(share: Numbers, ours: Numbers, plain: Numbers) -> Numbers:
    """Of a mixture's band. The two errors partly cancel."""
    ours, plain = share * ours, (1 - share) * plain
    xp, total = namespace(ours, plain), ours + plain
    part = ours / xp.where(total > 0, total, 1)
    return total * xp.sqrt(1 - 2 * (1 - _ALIKE) * part * (1 - part))


@dataclasses.dataclass(frozen=True, eq=False)
class Arbitrated:
    """A channel that is `standing`, being logged on change, gets the plain answer."""

    adapted: Stage
    plain: Stage
    standing: tuple[bool, ...]
    rules: Arbitration

    def init(self, start: Start) -> State:
        evidence = np.zeros((len(start.period), 2, 2, len(self.standing)), np.float32)
        return self.adapted.init(start) | self.plain.init(start) | {"arbiter": evidence}

    def advance(self, state: State, rows: Rows) -> tuple[State, Answer]:
        state, ours = self.adapted.advance(state, rows)
        state, plain = self.plain.advance(state, rows)
        evidence, rules = state["arbiter"], self.rules
        y = rows.y - plain.tones  # type: ignore[operator]
        xp, news = namespace(evidence, rows, ours, plain), _news(y, ours, plain, rules.far_apart)
        if xp is not np:
            news = sys.modules["jax"].lax.stop_gradient(news)
        sums = recursions.linear(evidence, _KEPT, news)
        # The second regression must not see the noise of the very row that it weighs.
        known = xp.stack([sums[:, :, 0], recursions.earlier(evidence, sums)[:, :, 1]], 2)
        products, squares = known[:, :, :, 0], known[:, :, :, 1]
        # Channels of one system gain alike, so each starts from what they all show.
        together = products.sum(3, keepdims=True), squares.sum(3, keepdims=True)
        pooled = (rules.habit * rules.first_share + together[0]) / (rules.habit + together[1])
        pooled -= rules.caution * (rules.habit + together[1]) ** -0.5
        best = (rules.pooling * pooled + products) / (rules.pooling + squares)
        favour = np.array(rules.favour, np.float32).reshape(1, 1, 2, 1)
        share = (favour * best).min(2).clip(0, 1) * ~np.array(self.standing)[None, None]
        answer = plain.mapped(lambda a, b: a + share * (b - a), ours)
        below, above = (
            _side(
                share,
                xp.abs(getattr(ours, x) - ours.value),
                xp.abs(getattr(plain, x) - plain.value),
            )
            for x in ("lower", "upper")
        )
        band = {"lower": answer.value - below, "upper": answer.value + above}
        return state | {"arbiter": sums[:, -1].astype(np.float32)}, answer._replace(**band)
