"""When readings that contradict a fitted filter are right, and the filter is wrong.

Equations that fit well leave the filter very sure of itself. But a new run may start anywhere,
anything may happen in a pause, and a tank may be refilled.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from filterfm_jax.filters.gaussian import Matrix, Vector, product

OUTLIER = 3.5  # In deviations. Beyond it, a reading counts for less the further it is.
_ODD = 2.0  # The same, for a reading that an untested estimate must give way to.
_STREAK = 3  # So many outliers in succession, all on one side, are believed.
_FORGETTING, _CLIPPED, _BIASED = 0.1, 2.5, 1.0  # By chance, the bias has a deviation of 0.23.
_FADING, _SILENT = 0.9, 0.1
_TESTS = 2
_FORGIVING, _MOST_LAPSES = 0.995, 3.0

Channels = Float[Array, "channels"]
Marks = Bool[Array, "channels"]


class Watch(NamedTuple):
    """What each channel's latest readings say of the estimate. Zeros say that all is well.

    Attributes:
        streak: How many outliers have come in succession, with their sign.
        bias: The running mean of the surprises.
        untested: The readings that must still bear it out, since it began or was found wrong.
        lapses: A fading count of the times that a tested estimate was found wrong.
        heard: One at a reading, and then less with each reading of another channel.
        silence: The time since any channel was read.
    """

    streak: Channels
    bias: Channels
    untested: Channels
    lapses: Channels
    heard: Channels
    silence: Channels

    def restarted(self, where: Marks) -> "Watch":
        blank = Watch(*jnp.where(where, 0, jnp.stack(self)))
        return blank._replace(untested=jnp.where(where, _TESTS, self.untested))

    @property
    def slack(self) -> Channels:
        """Process noise to add at a reading, as a share of the sensor's variance.

        One lapse is an event, but several show that the equations do not hold here.
        """
        return (self.lapses - 1).clip(0)


def judged(
    watch: Watch, surprise: Channels, present: Marks, sharp: Marks, likeness: Matrix, forced: Marks
) -> tuple[Watch, Marks]:
    """The next watch, and the readings that show the estimate to be wrong.

    Args:
        watch: As it stood before this row.
        surprise: Zero where no reading is `present`.
        present: Which channels were read.
        sharp: Where the prior was narrow enough for one reading to test it.
        likeness: From zero to one, how far two channels see the same states. One is believed only
            if it outweighs those that are content, since it may be the sensor that has failed.
        forced: Where an outlier is believed at once.
    """
    size, side = jnp.abs(surprise), jnp.sign(surprise)
    outlier = size > OUTLIER
    streak = outlier * (side + watch.streak * (watch.streak * side > 0))
    streak = jnp.where(present, streak, watch.streak)
    bias = watch.bias + present * _FORGETTING * (surprise.clip(-_CLIPPED, _CLIPPED) - watch.bias)
    heard = jnp.where(present, 1, watch.heard * jnp.where(present.any(), _FADING, 1))
    untested = (watch.untested > 0) & (size > _ODD)
    claims = untested | (jnp.abs(streak) >= _STREAK) | (~outlier & (bias * side > _BIASED))
    against = untested | (streak != 0) | (jnp.abs(bias) > _BIASED / 2)
    votes = (likeness * (heard > _SILENT) * jnp.where(against, 1, -1)).sum(1)
    believed = present & ((claims & (votes > 0.01)) | (outlier & forced))
    owed = (watch.untested - (present & ~outlier) * (1 + sharp)).clip(0)
    streak, bias = (jnp.where(believed, 0, x) for x in (streak, bias))
    owed = jnp.where(believed & outlier, _TESTS, owed)
    lapses = watch.lapses * jnp.where(present, _FORGIVING, 1) + (believed & ~untested)
    lapses, silence = lapses.clip(max=_MOST_LAPSES), ~present.any() * watch.silence
    return Watch(streak, bias, owed, lapses, heard, silence), believed


def likeness(slope: Matrix, scale: Vector) -> Matrix:
    """The squared cosines between the channels' slopes, with each state's variance in `scale`."""
    inner = product(slope * scale, slope.T)
    length = jnp.sqrt(jnp.diag(inner)) + 1e-18
    return (inner / length / length[:, None]) ** 2


def room(slope: Matrix, scale: Vector, most: Vector, miss: Channels, present: Marks) -> Matrix:
    """What to add to the covariance, so that each `miss` is about one deviation.

    States that no channel reads may be as wrong, so all get room in proportion, up to the `most`.
    """
    seen = (slope**2 * scale).sum(1)
    ratio = jnp.where(seen > 0, miss / jnp.where(seen > 0, seen, 1), 0)
    moves = slope * scale * ratio[:, None]
    share = (miss * ratio).sum() / present.sum().clip(1)
    return product(moves.T, moves) + jnp.diag(jnp.minimum(share * scale, most))
