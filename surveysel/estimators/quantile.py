"""Quantiles, with Woodruff's interval."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, divide, dot, gather
from surveysel.estimators.statistic import Failure, Fit, Refit, Statistic
from surveysel.estimators.sums import Ratio, on_a_constant


@dataclass(frozen=True)
class Quantile(Statistic):
    """The smallest value whose weighted share reaches q, for each variable and each q."""

    terms: list[str]
    values: Array
    q: Array
    resolution: int  # the sample size, which bounds the window for the density

    def take(self, index: Array | None) -> "Quantile":
        return self if index is None else replace(self, values=gather(self.values, index))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.values, axis=-1)

    def fit(self, weights: Array) -> Fit:
        ranked = np.take_along_axis(weights[None], self._order, -1).cumsum(-1)
        variables, batch, _ = ranked.shape
        total = ranked[0, :, -1]
        ordered = np.take_along_axis(self.values, self._order, -1)

        def invert(shares: Array) -> Array:
            """Turn shares of shape (batch, terms) into values."""
            wanted = shares.clip(1e-300, 1) * total[:, None] * (1 - 1e-12)
            wanted = np.moveaxis(wanted.reshape(batch, variables, -1), 1, 0)
            found = np.take_along_axis(ordered, _first_reaching(ranked, wanted), -1)
            found = np.moveaxis(found, 0, 1).reshape(batch, -1)
            return np.where(np.isnan(shares) | (total[:, None] <= 0), np.nan, found)

        q = np.tile(self.q, (batch, variables))
        estimate = invert(q)
        inverse = divide(1.0, total, np.nan)
        repeated = np.repeat(self.values, len(self.q), axis=0)
        below = repeated <= estimate.T[..., None]
        share = dot(below, weights).T * inverse[:, None]
        under = dot(repeated < estimate.T[..., None], weights).T * inverse[:, None]
        size = np.fmin(self.resolution, divide(total**2, dot(weights, weights), np.nan))
        window = 2 * np.sqrt(q * (1 - q) / size[:, None])
        low, high = (q - window).clip(0), (q + window).clip(max=1)
        # Among ties an estimate moves a whole step at a time, so the span takes in the next
        # value on each side. The slope is the inverse of the density.
        span = invert(np.maximum(high, share + 1e-9)) - invert(np.minimum(low, under))
        slope = np.where(span > 0, span, 1e-3 * (np.abs(estimate) + 1)) / (high - low)

        def shifts() -> Array:
            moved: Array = (share.T[..., None] - below) * slope.T[..., None]
            return moved

        def interval(se: Array, t: Array, _: Array) -> tuple[Array, Array, Array]:
            margin = (t * se / slope - 1e-10).clip(0)  # less any rounding error
            lower = np.where(share - margin < 0, np.nan, invert(share - margin))
            upper = np.where(share + margin > 1 + 1e-12, np.nan, invert(share + margin))
            return (upper - lower) / (2 * t), lower, upper

        def nearby(refit: Refit) -> Statistic:
            return Ratio(self.terms, estimate.T[..., None] + shifts()) if refit.smooth else self

        failure = np.isnan(estimate) * Failure.EMPTY
        return Fit(
            estimate,
            failure,
            lambda: shifts() * inverse[:, None],
            nearby,
            interval,
            as_regression=lambda: on_a_constant(weights),
        )


def _first_reaching(rising: Array, wanted: Array) -> Array:
    """Run a binary search along the last axis, for all leading indices at once."""
    low, high = np.zeros(wanted.shape, np.intp), np.full(wanted.shape, rising.shape[-1] - 1)
    for _ in range(rising.shape[-1].bit_length()):
        middle = (low + high) // 2
        reached = np.take_along_axis(rising, middle, -1) >= wanted
        low, high = (
            np.where(reached, low, np.minimum(middle + 1, high)),
            np.where(reached, middle, high),
        )
    return low
