"""Sharing a sample size among strata."""

import numpy as np

from surveysel.core.arrays import Array, Runs, divide

ALLOCATIONS = ("proportional", "equal", "neyman", "optimal")


def apportion(shares: Array, total: Array, low: Array, high: Array, parents: Runs) -> Array:
    """Split each parent's total among its strata: whole numbers, within bounds, by share.

    The total must lie between the sums of the bounds.
    """
    # A stratum with no share still takes what the others cannot hold.
    shares = np.maximum(shares, 1e-12 * (shares.max() or 1.0))
    quota, free = np.zeros(len(shares)), np.ones(len(shares), bool)
    while True:
        left = total - parents.sum(quota * ~free)
        rate = parents.spread(divide(left, parents.sum(shares * free)))
        quota = np.where(free, rate * shares, quota)
        bounded = np.clip(quota, low, high)
        if np.array_equal(bounded, quota):
            break
        # Only strata on the side that is further out are sure to end at their bound.
        gap = bounded - quota
        settled = (gap != 0) & (gap * parents.spread(parents.sum(gap)) >= 0)
        quota, free = np.where(settled, bounded, quota), free & ~settled
    counts = np.floor(quota + 1e-9)
    by_remainder = np.lexsort((np.round(counts - quota, 9), parents.codes))
    rank = parents.ranks()
    counts[by_remainder] += rank < parents.spread(total - parents.sum(counts))
    return counts.astype(np.intp)
