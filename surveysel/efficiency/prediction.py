"""Predicting an estimate's mean and variance from the frame, with no random draws.

The textbook formula linearises the estimate around the average sample. That fails where a
few units dominate, or a sample is small for its terms or cells. So the design is split into
cases by its dominant units, each case is expanded to second order, and the law of total
variance joins them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surveysel.core.arrays import Array, divide
from surveysel.efficiency import second_order
from surveysel.efficiency.conditioning import cases
from surveysel.efficiency.fluctuation import Fluctuation
from surveysel.efficiency.population import FramedDesign
from surveysel.estimators.algebra import whitening
from surveysel.estimators.statistic import Fit, Statistic
from surveysel.weighting.auxiliary import Margin
from surveysel.weighting.steps import Calibration, Nonresponse, Pull, Weights

# A refinement smaller than this share of the variance, or of the standard error for a bias, is
# left out, so that the result is the textbook's wherever the textbook holds.
_MATTERS = 0.05
# With a denominator whose relative variance is below this, no refinement can matter.
_STEADY = 0.004
_MOST_CASES = 48
_NUMBERS = 2 * 10**7  # the most that a second-order term may hold in one array


class Prediction(NamedTuple):
    mean: Array
    variance: Array


def predict(framed: FramedDesign, statistic: Statistic) -> Prediction:
    """The statistic's rows must be in the design's order."""
    first = framed.plan.stages[0]
    average = _Case(framed, statistic, Fluctuation(framed.plan, first.expected))
    textbook = Prediction(average.fit.estimate[0], average.variance)
    if statistic.is_linear and not framed.chain.steps:
        return textbook
    unsteadiness, importance = average.leverage()
    if unsteadiness < _STEADY or first.recipe.method == "systematic":
        return textbook
    cost = len(framed.plan.expected) * len(statistic.terms) ** 2
    split = list(cases(first, importance, int(np.clip(_NUMBERS // cost, 4, _MOST_CASES))))
    each = (_Case(framed, statistic, Fluctuation(framed.plan, prob)) for _, prob in split)
    means, variances = np.stack([case.refined() for case in (each if split[1:] else [average])], 1)
    # As in a simulation, a case with no estimate is left out.
    chances = np.array([chance for chance, _ in split])[:, None] * np.isfinite(means + variances)
    chances = divide(chances, chances.sum(0), np.nan)
    mean = (chances * np.nan_to_num(means)).sum(0)
    variance = (chances * np.nan_to_num(variances + (means - mean) ** 2)).sum(0)
    shifted = np.abs(mean - textbook.mean) > _MATTERS * np.sqrt(variance)
    changed = np.abs(variance - textbook.variance) > _MATTERS * textbook.variance
    return Prediction(
        np.where(shifted, mean, textbook.mean), np.where(changed, variance, textbook.variance)
    )


class _Block(NamedTuple):
    """Terms that share a denominator, in coordinates where it is the identity."""

    terms: slice
    to_terms: Array
    x: Array
    weights: tuple[Array, Array, Array]  # information by row, with two derivatives


@dataclass(frozen=True)
class _Case:
    """The average sample of a design, or of one case of it."""

    framed: FramedDesign
    statistic: Statistic
    fluctuation: Fluctuation

    @cached_property
    def _trace(self) -> list[Weights]:
        weights = self.framed.expected_weights(self.fluctuation.expected[None])
        return self.framed.chain.forward(weights)[0]

    @cached_property
    def fit(self) -> Fit:
        return self.statistic.fit(self._trace[-1].values)

    @cached_property
    def _pulled(self) -> tuple[Array, Pull]:
        scores, pull = self.framed.chain.backward(self._trace, self.fit.influence())
        return scores[:, 0], pull

    @cached_property
    def variance(self) -> Array:
        scores, pull = self._pulled
        variance = self.fluctuation.variance(scores)
        for effect, rate, copies in pull.response:
            variance += divide(effect**2 * (1 - rate), np.asarray(copies)).sum((1, 2))
        for errors in pull.outside:
            variance += (errors**2).sum((1, 2))
        return np.where(self.fit.failure[0] > 0, np.nan, variance)

    def _blocks(self) -> Iterator[_Block]:
        start = 0
        for fit, inside in self.fit.parts or [(self.fit, np.ones(1))]:
            terms, start = (
                slice(start, start + fit.estimate.shape[1]),
                start + fit.estimate.shape[1],
            )
            if fit.as_regression is None or fit.failure.any():
                continue
            linear, weights = fit.as_regression(), (self._trace[-1].values * inside)[0]
            information, slope, bend = (
                weights * np.ravel(part) for part in (linear.information, *linear.curvature())
            )
            x = linear.x[:, 0]
            root = whitening(((x * information) @ x.T)[None])[0]
            to_terms = root.T if linear.basis is None else linear.basis @ root.T
            if root.any():
                yield _Block(terms, to_terms, root @ x, (information, slope, bend))

    def _margins(self) -> Iterator[tuple[Array, Array, int]]:
        """Give each margin's cell by row, the rows' shares of their cells, and a multiplier."""
        for step, before in zip(self.framed.chain.steps, self._trace, strict=False):
            if not isinstance(step, Calibration) or isinstance(step, Nonresponse):
                continue
            margins = [(Margin(step.expand(m.codes), m.size), 1) for m in step.auxiliary.margins]
            # Every margin fixes the grand total, which counts once, or for shares not at all.
            repeats = len(margins) - 1 + (step.recipe.shares and self.statistic.needs_scale)
            if repeats > 0:
                margins.append((Margin(np.zeros(before.values.shape, np.intp), 1), -repeats))
            for margin, times in margins:
                shares = divide(before.values, margin.spread(margin.sum(before.values)))
                yield margin.codes[0], shares[0], times

    def leverage(self) -> tuple[float, Array]:
        """Bound the denominators' relative variance; also give each first-stage unit's part."""
        weights = self._trace[-1].values[0]
        shares = [
            (block.x**2).sum(0) * block.weights[0] / np.sqrt(len(block.x))
            for block in self._blocks()
        ]
        shares = [np.max(shares, 0)] if shares else [weights / weights.sum()]
        for cell, share, _ in self._margins():
            shares.append(share / np.sqrt(cell.max() + 1))
        first, lines = self.framed.plan.stages[0], np.array(shares)
        units = len(first.expected)
        importance = self.fluctuation.deviations(lines) ** 2 * self.fluctuation.coefficients
        bound = divide(first.layout.rows.sum(lines) ** 2, first.expected).sum(-1).max()
        return float(bound), importance[:, :units].max(0)

    def refined(self) -> Array:
        """Give the mean and the variance, to second order."""
        scores, mean = self._pulled[0], self.fit.estimate[0].copy()
        variance, length = self.variance, scores.shape[-1]
        own, cells = np.zeros((2, len(mean)))
        for block in self._blocks():
            width = len(block.x)
            if width**2 * length > _NUMBERS:
                continue
            # A regression is one set of terms; each of several means is a set of its own.
            for terms in np.arange(len(mean))[block.terms].reshape(-1, width):
                white = np.linalg.solve(block.to_terms, scores[terms])
                bias, extra = second_order.of_regression(
                    self.fluctuation, white, block.x, block.weights, self._after_weighting
                )
                mean[terms] += block.to_terms @ bias
                own[terms] = np.diag(block.to_terms @ extra @ block.to_terms.T)
        for cell, share, times in self._margins():
            if (cell.max() + 1) * length <= _NUMBERS:
                shares = (cell == np.arange(cell.max() + 1)[:, None]) * share
                bias, extra = second_order.of_cells(self.fluctuation, scores, shares)
                mean, cells = mean + times * bias, cells + times * extra
        return np.array([mean, variance * _summed(divide(own, variance), divide(cells, variance))])

    def _after_weighting(self, values: Array) -> Array:
        if not self.framed.chain.steps:
            return values
        per_weight = divide(values, self._trace[-1].values)[:, None]
        return self.framed.chain.backward(self._trace, per_weight)[0][:, 0]


def _summed(own: Array, cells: Array) -> Array:
    """Turn relative second-order terms into a factor on the variance.

    Later terms roughly continue a geometric series: for least squares with normal predictors,
    1 / (1 - own) is exact. The cap marks where a sample is too small for any series. The
    cells' term is already summed, and is only kept from turning the variance negative.
    """
    factor: Array = (1 + cells.clip(min=0)) / (1 - cells.clip(max=0)) / (1 - own.clip(max=0.6))
    return factor
