"""Totals, means, proportions and ratios."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping, divide, dot, gather
from surveysel.estimators.factor import Factor
from surveysel.estimators.formula import Values
from surveysel.estimators.statistic import Failure, Fit, Linear, Statistic


def columns_of(factors: Sequence[Factor], values: Values) -> tuple[list[str], Array]:
    """Give numbers as they are, a boolean as one column, and text as a column a level."""
    terms, blocks = [], []
    for factor in factors:
        block = values[factor]
        if factor.levels is None or factor.boolean:
            block = np.atleast_2d(block)
            suffixes = [""] if len(block) == 1 else [f"[{j}]" for j in range(len(block))]
        else:
            what = f"A row for each of the {len(factor.levels):,} levels of {factor.label}"
            checks.check_size(len(factor.levels) * len(block) * 3, what, "Is it an id?")
            block = block == np.arange(len(factor.levels))[:, None]
            suffixes = [f"[{level}]" for level in factor.levels]
        terms += [factor.label + suffix for suffix in suffixes]
        blocks.append(block)
    stacked = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return terms, stacked.astype(float, copy=False)[:, None, :]


@dataclass(frozen=True)
class Total(Statistic):
    terms: list[str]
    values: Array
    is_total = True

    def take(self, index: Array | None) -> "Total":
        return replace(self, values=gather(self.values, index))

    def equations(self, estimate: Array) -> tuple[Array, Array, Array | float]:
        return self.values[:, 0], np.eye(len(estimate)), 1.0

    def summed(self, units: Grouping, weights: Array) -> "Total":
        return replace(self, values=units.sum(self.values * weights))

    def fit(self, weights: Array) -> Fit:
        estimate = dot(self.values, weights).T
        shape = (len(self.terms), *weights.shape)
        return Fit(
            estimate,
            np.zeros(estimate.shape, np.int8),
            lambda: np.broadcast_to(self.values, shape).copy(),
            lambda _: self,
        )


@dataclass(frozen=True)
class Ratio(Statistic):
    """A total over another total; with no denominator, a mean."""

    terms: list[str]
    values: Array
    denominator: Array | None = None

    @property
    def reduces_bias(self) -> bool:  # type: ignore[override]
        return self.denominator is None

    def take(self, index: Array | None) -> "Ratio":
        below = None if self.denominator is None else gather(self.denominator, index)
        return replace(self, values=gather(self.values, index), denominator=below)

    def equations(self, estimate: Array) -> tuple[Array, Array, Array | float]:
        below = (
            np.ones(self.values.shape[-1]) if self.denominator is None else self.denominator[0, 0]
        )
        return (
            self.values[:, 0] - estimate[:, None] * below,
            np.eye(len(estimate)) * below.sum(),
            below,
        )

    def summed(self, units: Grouping, weights: Array) -> "Ratio":
        below = weights[None, None] if self.denominator is None else self.denominator * weights
        return Ratio(self.terms, units.sum(self.values * weights), units.sum(below))

    def fit(self, weights: Array) -> Fit:
        below = weights.sum(-1) if self.denominator is None else dot(self.denominator[0], weights)
        inverse = divide(1.0, below, np.nan)
        ratio = dot(self.values, weights) * inverse

        def influence() -> Array:
            fitted = ratio[..., None]
            residual: Array = self.values - (
                fitted if self.denominator is None else fitted * self.denominator
            )
            residual *= inverse[:, None]
            return residual

        cause = Failure.EMPTY if self.denominator is None else Failure.UNDEFINED
        return Fit(
            ratio.T,
            np.isnan(ratio.T) * cause,
            influence,
            lambda _: self,
            as_regression=lambda: on_a_constant(weights, self.denominator),
        )


def on_a_constant(weights: Array, denominator: Array | None = None) -> Linear:
    return Linear(np.ones((1, 1, weights.shape[1])), 1.0 if denominator is None else denominator[0])


@dataclass(frozen=True)
class Proportion(Ratio):
    """A mean of indicators, whose interval is symmetric on the logit scale."""

    alpha: float = 0.05

    def fit(self, weights: Array) -> Fit:
        fit = super().fit(weights)
        share = fit.estimate.clip(0, 1)
        edge = (share < 1e-14) | (share > 1 - 1e-14)

        def interval(se: Array, t: Array, n: Array) -> tuple[Array, Array, Array]:
            with np.errstate(all="ignore"):
                odds, stretch = share / (1 - share), np.exp(t * se / (share * (1 - share)))
                low, high = 1 / (1 + stretch / odds), 1 / (1 + 1 / (stretch * odds))
                # With no case, or no exception, the logit fails: use the binomial bound.
                bound = np.where(n > 0, (self.alpha / 2) ** (1 / n), np.nan)
            low = np.where(edge, share.round() * bound, low)
            return se, low, np.where(edge, 1 - (1 - share.round()) * bound, high)

        return replace(fit, interval=interval)
