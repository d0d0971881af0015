"""What the latest readings show, against their own past and the channels that usually predict them.

Every limit comes from the settled rows of the window: nobody sets one. Sizes of one mark a fault.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import signal

Table = Float[np.ndarray, "_ _"]
Marks = Bool[np.ndarray, "_ _"]

_PEERS, _RELATED = 4, 0.3  # The most that predict a channel, and their least correlation with it.
_LAGS = (4.0, 24.0)  # Of the peers' running means, in rows.
_RIDGE = 1e-4
_SPARED = 6  # The largest sizes that set no limit, so that one odd event cannot.
_ODD = 8.0  # In usual residuals. Such a row is left out of the regression.
_PRICE = 1.1  # A richer regression must leave this much less variance.
_MATURE = 100  # Readings, before which a regression cannot be judged.
_EXPLAINED = 0.6  # The share of its variance that a channel's peers must explain.
_QUICK, _SLOW, _RESTLESS = 4.0, 150.0, 10.0  # In rows.
_JUMP, _DRIFT, _NOISY = (1.5, 10.0), (1.25, 5.0), (1.6, 3.0)  # Times the rare size, and the usual.
_SURGE = 5.0  # A jump is also this many times the latest steps.
_OUTSIDE = 0.3  # A leap that lands this share of the range beyond it is a jump, however usual.
_SLIGHT = 0.25  # In the channel's deviations. A smaller drift is none.
_STILL, _CHANCE = 5, 14.0  # The shortest run that is stuck, and minus the log of its chance.


class Window(NamedTuple):
    """Known inputs are the last columns. Empty rows hold the last reading.

    Attributes:
        clean: The readings, with what was expected in the place of a fault.
        sound: Where a channel was read, and had no fault.
        settled: How many of the rows the limits are learned from.
    """

    raw: Table
    clean: Table
    read: Marks
    sound: Marks
    settled: int


class Symptoms(NamedTuple):
    """For the rows after the settled ones.

    Attributes:
        residual: The reading less its peers' prediction; `lately` is its quick running mean, and
            `usual` its slow one.
        step: The unexplained change, whose size against its limit is `jump`.
        predicted: Whether the peers tell enough of the channel for an offset to show.
    """

    residual: Table
    lately: Table
    usual: Table
    step: Table
    jump: Table
    drift: Table
    drift_limit: Table
    noisy: Table
    stuck: Marks
    predicted: Marks


def _fading(x: np.ndarray, span: float) -> np.ndarray:
    return x[:1] + signal.lfilter([1 / span], [1, 1 / span - 1], x - x[:1], axis=0)


def _steps(x: np.ndarray) -> np.ndarray:
    return np.diff(x, axis=0, prepend=x[:1])


def _limit(x: Table, counted: Marks, factors: tuple[float, float]) -> Float[np.ndarray, "channels"]:
    """From the 99th percentile and the median of the counted sizes. A short record earns room."""
    sizes, count = np.sort(np.where(counted, np.abs(x[: len(counted)]), np.inf), 0), counted.sum(0)
    ranks = np.stack([np.minimum(0.99 * count, count - _SPARED), 0.5 * count]).clip(0, count - 1)
    rare, usual = np.take_along_axis(sizes, ranks.astype(int).clip(0), 0)
    return np.maximum(factors[0] * rare, factors[1] * usual) * (1 + 40 / count.clip(1))


def _unexplained(
    x: Table, features: Float[np.ndarray, "channels rows _"], counted: Marks
) -> tuple[Table, Table]:
    """What a regression leaves; and the same of each third of the settled rows, from the others.

    By that it takes the best peer, the best two, all, or all with their lags.
    """
    x, settled = (x - np.average(x[: len(counted)], 0, counted + 1e-12)).T[..., None], len(counted)
    features = np.concatenate([features, np.ones_like(x)], 2)
    thirds = [slice(n * settled // 3, (n + 1) * settled // 3) for n in range(3)]
    weighted = [(features[:, part] * counted.T[:, part, None]).mT for part in thirds]
    grams, pulls = (
        np.array([w @ z[:, part] for w, part in zip(weighted, thirds, strict=True)])
        for z in (features, x)
    )
    gram, pull = grams.sum(0), pulls.sum(0)
    gram += (_RIDGE * np.diagonal(gram, 0, 1, 2) + 1e-30)[:, None] * np.eye(gram.shape[1])
    columns = np.arange(gram.shape[1])
    current, level = columns % (1 + len(_LAGS)) == 0, columns == columns[-1]
    masks = np.array(
        [
            (columns == 0) | level,
            current & (columns <= 1 + len(_LAGS)) | level,
            current,
            columns >= 0,
        ]
    )
    masks = masks[:, None, None, :, None]
    systems = np.array([*(gram - grams), gram]) * masks * masks.mT + ~masks * np.eye(len(columns))
    slopes = np.linalg.solve(systems, np.array([*(pull - pulls), pull]) * masks)[..., 0].transpose(
        1, 2, 3, 0
    )
    unseen = np.concatenate(
        [x[:, part] - features[:, part] @ slopes[n] for n, part in enumerate(thirds)], 1
    )
    errors = (counted.T[..., None] * unseen**2).sum(1) * _PRICE ** np.arange(len(masks))
    best = np.nan_to_num(errors, nan=np.inf).argmin(1)[:, None, None]
    found = x - features @ np.take_along_axis(slopes[-1], best, 2)
    return found[..., 0].T, np.take_along_axis(unseen, best, 2)[..., 0].T


def _peers(
    scaled: Table, channels: int, usable: np.ndarray
) -> tuple[Int[np.ndarray, "channels _"], Marks]:
    """An input counts however little it correlates, since it may act with a lag."""
    likeness = np.abs(scaled[:, :channels].T @ scaled) / len(scaled) * usable
    np.fill_diagonal(likeness, 0)
    likeness[:, channels:] += _RELATED * usable[channels:]
    best = np.argsort(-likeness, 1, stable=True)[:, : min(_PEERS, scaled.shape[1] - 1)]
    return best, np.take_along_axis(likeness, best, 1) >= _RELATED


def _stuck(raw: Table, read: Marks, sound: Marks, settled: int) -> Marks:
    """A run of one value that chance cannot explain, at a value where the channel does not rest."""
    repeat, taken = read & (_steps(raw) == 0), read.cumsum(0)
    repeat[0] = False
    run = taken - np.maximum.accumulate(np.where(read & ~repeat, taken, 0)) + 1
    found = np.zeros_like(read[settled:])
    for row, channel in np.argwhere((run[settled:] >= _STILL) & (raw[settled:] != 0)):
        values, length = raw[:settled, channel], run[settled + row, channel]
        earlier = taken[:settled, channel] <= taken[settled + row, channel] - length
        counted, runs = sound[:settled, channel] & earlier, run[:settled, channel]
        value = raw[settled + row, channel]
        moving = counted & (values != 0) & (values != values.min()) & (values != values.max())
        moving &= runs <= max(_STILL, 3 * np.median(runs[moving]) if moving.any() else 0)
        if moving.sum() < 16 or (counted & (values == value) & (runs >= _STILL)).any():
            continue
        share = (repeat[:settled, channel][moving].sum() + 1) / (moving.sum() + 2)
        found[row, channel] = share < 0.7 and length > max(
            1 - _CHANCE / np.log(share), 2 * runs[moving].max()
        )
    return found


def symptoms(window: Window, faulty: Bool[np.ndarray, "channels"]) -> Symptoms:
    """A `faulty` channel predicts no other, and is judged by its raw readings."""
    channels, settled, late = len(faulty), window.settled, slice(window.settled, None)
    own = np.where(faulty, window.raw[:, :channels], window.clean[:, :channels])
    read, counted = window.read[:, :channels], window.sound[:settled, :channels].copy()
    counted[0], past = False, window.clean[:settled]
    spread = past.std(0)
    scaled = (window.clean - past.mean(0)) / np.where(spread > 0, spread, np.inf)
    rows = np.arange(len(own))[:, None]
    waited = rows - np.maximum.accumulate(window.read * rows)
    stale = waited > 4 * settled / window.read[:settled].sum(0).clip(1)
    stale[:, channels:] = False
    usable = ~stale[settled - 1] & np.append(~faulty, np.ones(len(spread) - channels, bool))
    peers, used = _peers(scaled[:settled], channels, usable)

    own_step = _steps(own)
    quantum = np.where(counted & (own_step[:settled] != 0), np.abs(own_step[:settled]), np.inf).min(
        0
    )
    residual, step, blind, shared = own, own_step, np.zeros_like(read), np.zeros_like(read)
    unseen, unseen_step = own[:settled], own_step[:settled]
    # Past spikes count towards the limit, so that what comes often is soon no fault.
    heard = window.read[:settled] & ~np.roll(stale, 1, 0)[:settled]
    leaps = np.abs(_steps(window.clean)) / _limit(_steps(window.raw), heard, _JUMP)
    if used.any():
        lagged = np.stack([scaled, *(_fading(scaled, x) for x in _LAGS)], 2).swapaxes(0, 1)
        features = (
            (lagged[peers] * used[..., None, None]).swapaxes(1, 2).reshape(channels, len(own), -1)
        )
        unseen = _unexplained(own, features, counted)[1]
        plain = counted & (np.abs(unseen) <= _limit(unseen, counted, (0.0, _ODD)))
        plain |= counted & (plain.sum(0) < 0.9 * counted.sum(0))
        residual, unseen = _unexplained(own, features, plain)
        step, unseen_step = _unexplained(
            own_step, np.diff(features, axis=1, prepend=features[:, :1]), plain
        )
        blind = (stale[:, peers] & used).any(2)
        # Where a peer leaps too, the process has, by more than a regression can be sure of.
        shared = (((leaps > 1) | np.roll(leaps > 1, 1, 0))[:, peers] & used).any(2)
    fit = (counted * unseen**2).sum(0) / counted.sum(0) / spread[:channels] ** 2
    predicted = used.any(1) & (fit < 1 - _EXPLAINED) & (counted.sum(0) >= _MATURE)

    # A channel that mostly stands still is a set point or a switch, and moves as it likes.
    lively = ((own_step[:settled] != 0) & counted).sum(0) > 0.1 * counted.sum(0)
    judged, after_gap = read & ~blind & lively, np.roll(stale[:, :channels] | blind, 1, 0)
    raw_step = unseen_step + _steps(window.raw[:settled, :channels] - own[:settled])
    least = np.roll(_SURGE * _fading(np.abs(step), _QUICK), 1, 0) + 1.5 * quantum
    jump = np.abs(step) / np.maximum(
        least, _limit(raw_step, heard[:, :channels] & ~after_gap[:settled], _JUMP)
    )
    low, high = np.quantile(past[:, :channels], [0.01, 0.99], axis=0)
    outside = np.abs(own - own.clip(low, high)) / (_OUTSIDE * (high - low))
    jump = np.maximum(
        jump,
        np.minimum(
            outside,
            2
            * np.minimum(np.abs(step), np.abs(own_step))
            / np.maximum(least, 2 * _OUTSIDE * (high - low)),
        ),
    )

    lately, usual = _fading(residual, _QUICK), _fading(residual * (rows > 0), _SLOW)
    departures = _fading(unseen, _QUICK) - _fading(unseen * (rows[:settled] > 0), _SLOW)
    limit = _limit(departures, counted & ~blind[:settled], _DRIFT) + quantum
    # Beyond the range that it was learned on, the regression is only a guess.
    expected = own - residual
    limit = limit + 0.5 * np.abs(
        expected - expected.clip(expected[:settled].min(0), expected[:settled].max(0))
    )
    novelty = np.abs(scaled - scaled.clip(scaled[:settled].min(0), scaled[:settled].max(0)))
    limit = limit * (1 + (novelty[:, peers] * used).max(2, initial=0) ** 2 / 4)
    limit = np.maximum(limit, _SLIGHT * spread[:channels])

    # Noise turns back at once, which a process that has come alive does not.
    turns = (
        np.where(
            step * np.roll(step, 1, 0) < 0, np.minimum(np.abs(step), np.abs(np.roll(step, 1, 0))), 0
        )
        * read
    )
    typical = _limit(turns, counted, (1.0, 0.0)) + quantum
    restless = _fading(np.minimum(turns, np.where(np.isfinite(typical), 3 * typical, 0)), _RESTLESS)
    noisy = restless / (_limit(restless, counted, _NOISY) + quantum / 2)
    if used.any():
        restless = _fading(np.abs(_steps(window.clean)), _RESTLESS)
        noisy *= ~(
            (restless > _limit(restless, window.sound[:settled], (1.2, 0.0)))[:, peers] & used
        ).any(2)
    found = Symptoms(
        residual=residual,
        lately=lately,
        usual=usual,
        step=step,
        jump=judged * ~shared * ~after_gap * jump,
        drift=judged * predicted * (own != 0) * np.abs(lately - usual) / limit,
        drift_limit=limit,
        noisy=judged * (counted.sum(0) >= _MATURE) * noisy,
        stuck=read,
        predicted=predicted & ~blind,
    )
    stuck = _stuck(window.raw[:, :channels], read, window.sound[:, :channels], settled)
    return Symptoms._make(x[late] for x in found)._replace(stuck=stuck)
