"""Finds which few monomials drive each channel, by greedy regression on smoothed states.

Channels may be alike, as sites on a ring. Then one equation is fitted to all of them at once.
Each such layout competes with separate equations on rows that neither was fitted to.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

TERMS = 14
_TRIED = 18
_ALL_PAIRS_UP_TO = 12
_NEIGHBOURS, _MOST_KINDS = 2, 4
_MOST_ROWS, _MOST_POOLED = 6000, 40_000
_WORTH_A_TERM = 1.002

Term = tuple[int, ...]
"""The places of three factors among the variables, in rising order. Place 0 holds the number 1."""


class Samples(NamedTuple):
    """`variables` are (1, state, pushes), and `targets` the state's highest derivatives."""

    variables: Float[np.ndarray, "rows variables"]
    targets: Float[np.ndarray, "rows channels"]
    fitted: Bool[np.ndarray, "rows"]


class Structure(NamedTuple):
    """Channels of one kind share their coefficients. An unused term's first factor is negative."""

    kinds: Int[np.ndarray, "channels"]
    factors: Int[np.ndarray, "channels terms 3"]
    coefficients: Float[np.ndarray, "channels terms"]

    def features(self, variables: np.ndarray, channel: int) -> Float[np.ndarray, "rows terms"]:
        return variables[:, self.factors[channel]].prod(2) * (self.factors[channel, :, 0] >= 0)

    def residuals(self, samples: Samples) -> Float[np.ndarray, "rows channels"]:
        fits = (self.features(samples.variables, n) @ x for n, x in enumerate(self.coefficients))
        return samples.targets - np.stack(list(fits), axis=1)


def _term(*places: int) -> Term:
    return tuple(sorted((0, 0, 0, *places)))[-3:]


def _multipliers(chosen: list[Term], own: int, count: int) -> list[Term]:
    """Any variable times one of these is a candidate."""
    active = {place for term in chosen for place in term}
    active |= {max(own - 1, 0), min(own + 1, count - 1)}
    singles = range(count) if count <= _ALL_PAIRS_UP_TO else active
    pairs = {term for term in chosen if term[0] == 0} | {_term(own, own)}
    pairs |= {_term(x, x) for x in singles if count <= _ALL_PAIRS_UP_TO}
    return sorted({*map(_term, singles), *pairs})


def _forward(variables: np.ndarray, target: np.ndarray, own: int) -> list[Term]:
    """Orthogonal least squares: each term is the one that then leaves the least residual."""
    chosen, count = [_term(), _term(own)], variables.shape[1]
    squares, known = variables**2, dict[Term, tuple[np.ndarray, np.ndarray, np.ndarray]]()
    basis = np.zeros((0, len(target)), np.float32)
    while True:
        for term in chosen[len(basis) :]:
            column = variables[:, term].prod(1)
            for _ in range(2):
                column = column - (basis @ column) @ basis
            basis = np.vstack([basis, column / (np.linalg.norm(column) + 1e-20)])
        if len(chosen) == _TRIED:
            return chosen
        residual, options = target - (basis @ target) @ basis, _multipliers(chosen, own, count)
        for term in options:
            if term not in known:
                column = variables[:, term].prod(1)
                spent = (((basis[:-1] * column) @ variables) ** 2).sum(0)
                known[term] = column, column**2 @ squares, spent
        columns, totals, spent = map(np.array, zip(*(known[x] for x in options), strict=True))
        spent += ((columns * basis[-1]) @ variables) ** 2
        known = dict(zip(options, zip(columns, totals, spent, strict=True), strict=True))
        new = totals - spent > 1e-3 * totals
        gains = new * ((columns * residual) @ variables) ** 2 / np.where(new, totals - spent, 1)
        if not gains.max() > 0:
            return chosen
        option, place = np.unravel_index(gains.argmax(), gains.shape)
        chosen.append(_term(*options[option], int(place)))


def _select(samples: Samples, own: int) -> tuple[list[Term], np.ndarray]:
    """For one target. Terms then leave, the least useful first, down to what validates best."""
    variables, target, fitted = samples.variables, samples.targets[:, 0], samples.fitted
    terms = _forward(variables[fitted], target[fitted], own)
    columns = np.column_stack([variables[:, terms].prod(2), target]).astype(np.float64)
    taught, checked = (columns[x].T @ columns[x] for x in (fitted, ~fitted))

    def solved(moments: np.ndarray, kept: list[int]) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(
            moments[np.ix_(kept, kept)] + 1e-6 * len(target) * np.eye(len(kept))
        )
        return inverse @ moments[kept, -1], np.diag(inverse)

    kept, scored = list(range(len(terms))), []
    while len(kept) >= 2:
        weights, looseness = solved(taught, kept)
        signed, rows = np.append(weights, -1), [*kept, -1]
        error = signed @ checked[np.ix_(rows, rows)] @ signed
        scored += [(error * _WORTH_A_TERM ** len(kept), kept.copy())] * (len(kept) <= TERMS)
        kept.pop(2 + int((weights**2 / looseness)[2:].argmin()) if len(kept) > 2 else 0)
    kept = min(scored)[1]
    return [terms[n] for n in kept], solved(taught + checked, kept)[0]


def rings(channels: int) -> Iterator[Int[np.ndarray, "sites kinds"]]:
    """The ways in which channels may lie round a ring: kind after kind, or site after site."""
    for kinds in range(1, _MOST_KINDS + 1):
        if channels % kinds == 0 and channels // kinds > 2 * _NEIGHBOURS:
            yield np.arange(channels).reshape(kinds, -1).T
            yield from [np.arange(channels).reshape(-1, kinds)] * (kinds > 1)


def kinds_of(layout: Int[np.ndarray, "sites kinds"]) -> Int[np.ndarray, "channels"]:
    return layout.ravel().argsort() % layout.shape[1]


def structure(samples: Samples, layout: Int[np.ndarray, "sites kinds"]) -> Structure:
    """A layout of one site gives every channel its own equation, over all the variables."""
    (sites, kinds), (rows, count) = layout.shape, samples.variables.shape
    places = np.arange(count)[None]
    if sites > 1:
        shifts = sorted(range(-_NEIGHBOURS, _NEIGHBOURS + 1), key=abs)
        near = 1 + np.hstack([np.roll(layout, -shift, axis=0) for shift in shifts])
        shared = np.tile(np.arange(1 + layout.size, count), (sites, 1))
        places = np.hstack([np.zeros((sites, 1), int), near, shared])
    most = _MOST_ROWS if sites == 1 and kinds > _ALL_PAIRS_UP_TO else _MOST_POOLED // sites
    some = np.linspace(0, rows - 1, min(rows, most)).astype(int)
    variables = samples.variables[some][:, places].reshape(-1, places.shape[1])
    factors = np.full((layout.size, TERMS, 3), -1)
    coefficients = np.zeros((layout.size, TERMS))
    for kind, members in enumerate(layout.T):
        targets = samples.targets[some][:, members].reshape(-1, 1)
        pooled = Samples(variables, targets, samples.fitted[some].repeat(sites))
        terms, weights = _select(pooled, 1 + kind)
        factors[members, : len(terms)] = places[:, terms]
        coefficients[members, : len(terms)] = weights
    return Structure(kinds_of(layout), factors, coefficients)
