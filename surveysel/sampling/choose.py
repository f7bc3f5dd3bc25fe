"""Choosing units from counts, in many strata and many draws at once.

The units of all the strata stand in one line, and each method returns places in it.
"""

import operator
from typing import NamedTuple

import numpy as np

from surveysel.core.arrays import Array, Grouping, Runs, divide
from surveysel.core.random import new_key, uniform_at
from surveysel.sampling.census import UnitValues

# An inclusion probability this close to 1 is a certainty, whatever the rounding.
_CERTAIN = 1 - 1e-9
_SPARSE = 1 / 16


def without_replacement(line: Runs, take: Array, rng: np.random.Generator) -> Array:
    """Draw simple random samples, at a cost that follows the sample and not the frame."""
    dense = 2 * take > line.counts
    if not dense.any():
        return _distinct(line, take, rng)
    # In a stratum that gives most of its units, choose the ones to leave.
    marked = _distinct(line, np.where(dense, line.counts - take, take), rng)
    _, whole = line.elements(np.flatnonzero(dense))
    return np.setxor1d(marked, whole, assume_unique=True)


def _distinct(line: Runs, take: Array, rng: np.random.Generator) -> Array:
    """Draw with replacement, then make up for repeats from among the units left."""
    places = with_replacement(line, take, rng)
    places.sort()
    repeats = np.flatnonzero(places[1:] == places[:-1])
    if not len(repeats):
        return places
    lacking = np.bincount(np.searchsorted(np.cumsum(take), repeats, "right"), minlength=len(take))
    ranks = _distinct(Runs(line.counts - take + lacking), lacking, rng)
    places = np.delete(places, repeats)
    before = np.searchsorted(places - np.arange(len(places)), ranks, "right")
    return np.insert(places, before, ranks + before)


def with_replacement(line: Runs, take: Array, rng: np.random.Generator) -> Array:
    """Draw each unit independently and with equal chances."""
    draws = Runs(take)
    # Scaling 53 random bits is fair to one part in 2**53 / N, and beats array bounds.
    ranks = (rng.random(draws.length) * draws.spread(line.counts)).astype(np.intp)
    return ranks + draws.spread(line.member)


def systematic(line: Runs, take: Array, rng: np.random.Generator) -> Array:
    """Step through each stratum at the fractional interval N / n, from a random start."""
    draws = Runs(take)
    step = draws.ranks()
    start = draws.spread(rng.integers(line.counts))
    places: Array = (start + step * draws.spread(line.counts)) // draws.spread(take)
    return places + draws.spread(line.member)


class Summary(NamedTuple):
    """What one scan finds out about the units' sizes or probabilities."""

    totals: Array  # by stratum
    largest: float
    zeros: int

    @classmethod
    def of(cls, values: UnitValues, strata: int) -> "Summary":
        return values.scan(
            np.arange(strata),
            lambda groups, _, v: cls(groups.sum(v), v.max(initial=0), int((v == 0).sum())),
            lambda a, b: cls(a.totals + b.totals, max(a.largest, b.largest), a.zeros + b.zeros),
        )


def poisson(
    probs: UnitValues, largest: float, line: Runs, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Keep each unit of the one stratum on its own; give their places and probabilities."""
    if largest < _SPARSE:
        # Keep units at the largest rate, which needs only their count, then thin them out.
        places = without_replacement(line, rng.binomial(line.counts, largest), rng)
        prob = probs.at(places % line.counts[0])
        kept = rng.random(len(places)) * largest < prob
        return places[kept], prob[kept]
    key = new_key(rng)

    def keep(_: Grouping, place: Array, prob: Array) -> tuple[Array, ...]:
        kept = np.flatnonzero(uniform_at(key, place) < prob)
        return place[kept], prob[kept]

    places, prob = probs.scan(np.zeros(line.size, np.intp), keep, _joined)
    return places, prob


def _joined(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(np.concatenate(pair) for pair in zip(left, right, strict=True))


def inclusion(sizes: Array, scale: Array) -> Array:
    """Turn sizes into inclusion probabilities."""
    prob: Array = sizes * scale
    prob[prob >= _CERTAIN] = 1
    return prob


def size_scales(sizes: UnitValues, take: Array, summary: Summary) -> Array:
    """Find, by stratum, the factor that makes capped probabilities add up to n."""
    scale: Array = take / summary.totals
    certain = np.zeros(len(take))

    def tally(strata: Grouping, _: Array, size: Array) -> Array:
        capped = inclusion(size, strata.spread(scale)) == 1
        return strata.sum(np.array([capped, size * ~capped]))

    while summary.largest * scale.max() >= _CERTAIN:
        now_certain, rest = sizes.scan(np.arange(len(take)), tally, operator.add)
        if (now_certain == certain).all():
            break
        certain = now_certain
        scale = np.maximum(scale, divide(take - certain, rest))
    return scale


def proportional_to_size(
    sizes: UnitValues,
    strata: Array,
    line: Runs,
    take: Array,
    scale: Array,
    rng: np.random.Generator,
    starts: int = 1,
) -> tuple[Array, Array]:
    """Draw by randomised systematic sampling; give places and probabilities, a line a start.

    Units are shuffled, their probabilities laid end to end, and those under the points
    u, u + 1, ... are taken. Sorting by a random key would shuffle them; dealing them into
    buckets by that key, and sorting only the buckets under a point, does the same.
    """
    key = new_key(rng)
    buckets = Runs(np.ceil(np.sqrt(line.counts * take * starts)).astype(np.intp))

    def deal(groups: Grouping, place: Array, size: Array) -> tuple[Array, Array]:
        spot = uniform_at(key, place)
        spot *= groups.spread(buckets.counts * 1.0)
        spot += groups.spread(buckets.member * 1.0)
        return spot, inclusion(size, groups.spread(scale))

    def weigh(groups: Grouping, place: Array, size: Array) -> Array:
        spot, prob = deal(groups, place, size)
        prob[prob == 1] = 0
        return np.bincount(spot.astype(np.intp), prob, buckets.length + 1)

    lengths = sizes.scan(strata, weigh, operator.add)[:-1]
    ends, totals = np.cumsum(lengths), buckets.sum(lengths)
    points = Runs(np.rint(totals).astype(np.intp))
    step = points.ranks()
    step = step + points.spread(rng.random((starts, points.size)))
    origin = (ends - lengths)[buckets.member]
    point = points.spread(origin) + step * points.spread(divide(totals, points.counts))
    bucket = np.searchsorted(ends, point, "right")
    hit = np.zeros(buckets.length + 1, bool)
    hit[bucket] = True

    def collect(groups: Grouping, place: Array, size: Array) -> tuple[Array, ...]:
        spot, prob = deal(groups, place, size)
        kept = np.flatnonzero(hit.take(spot.astype(np.intp)) | (prob == 1))
        return spot[kept], place[kept], prob[kept]

    spot, place, prob = sizes.scan(strata, collect, _joined)
    shuffled = np.argsort(spot)
    place, prob = place[shuffled], prob[shuffled]
    skipped = np.cumsum(lengths * ~hit[:-1])[bucket]
    under = np.searchsorted(np.cumsum(prob * (prob < 1)), point - skipped, "right")
    chosen = np.hstack([under, np.tile(np.flatnonzero(prob == 1), (starts, 1))])
    chosen = np.take_along_axis(chosen, np.argsort(place[chosen]), -1)
    return place[chosen], prob[chosen]


def proportional_with_replacement(
    ends: Array, first: Array, line: Runs, take: Array, rng: np.random.Generator
) -> Array:
    """Draw independently by size. `ends` adds up all units' sizes; `first` starts each stratum."""
    draws, last = Runs(take), first + line.counts - 1
    before = np.where(first > 0, ends[first - 1], 0)
    point = draws.spread(before) + rng.random(draws.length) * draws.spread(ends[last] - before)
    units = np.minimum(np.searchsorted(ends, point, "right"), draws.spread(last))
    places: Array = units + draws.spread(line.member - first)
    return places
