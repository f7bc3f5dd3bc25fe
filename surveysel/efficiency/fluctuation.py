"""How a weighted sum varies from sample to sample, worked out on the whole frame.

A row's value is its average contribution to the sum, so the sample adds up value / probability.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, Grouping, divide
from surveysel.sampling.plan import Plan, StagePlan


@dataclass(frozen=True)
class _StageChances:
    plan: StagePlan
    prob: Array  # by unit, given the unit above
    reach: Array  # by unit: the probability of the units above

    @cached_property
    def _chance(self) -> Array:
        return self.prob if self.plan.recipe.replace else self.prob * (1 - self.prob)

    @cached_property
    def coefficients(self) -> Array:
        """Hájek's approximation, which is exact for equal probabilities and Poisson sampling."""
        recipe, strata = self.plan.recipe, self.plan.layout.strata
        if recipe.replace or recipe.method == "poisson":
            return self._chance * self.reach
        count = strata.sum(self._chance > 0)
        coefficients: Array = self._chance * self.reach * strata.spread(divide(count, count - 1))
        return coefficients

    @cached_property
    def _expansion(self) -> Array:
        return divide(1.0, self.prob * self.reach)

    def deviations(self, values: Array) -> Array:
        """By unit: what drawing it adds to the sum, less what the unit it displaces would."""
        layout = self.plan.layout
        added: Array = layout.rows.sum(values) * self._expansion
        if self.plan.recipe.method != "poisson":
            strata = layout.strata
            added -= strata.spread(
                divide(strata.sum(added * self._chance), strata.sum(self._chance))
            )
        return added


@dataclass(frozen=True)
class Fluctuation:
    """A design whose first stage has these probabilities. Units of all stages stand in one line."""

    plan: Plan
    first: Array

    @cached_property
    def _stages(self) -> list[_StageChances]:
        stages: list[_StageChances] = []
        reach = np.ones(1)
        for plan in self.plan.stages:
            reach = plan.layout.strata.spread(plan.layout.parents.spread(reach))
            stages.append(_StageChances(plan, plan.expected if stages else self.first, reach))
            reach = reach * stages[-1].prob
        return stages

    @cached_property
    def expected(self) -> Array:
        """By row: how often it is drawn on average."""
        last = self._stages[-1]
        return last.plan.layout.rows.spread(last.prob * last.reach)

    @cached_property
    def coefficients(self) -> Array:
        """The covariance of two sums is Σ coefficient * deviation * deviation."""
        return np.concatenate([stage.coefficients for stage in self._stages])

    def deviations(self, values: Array) -> Array:
        parts = [stage.deviations(values) for stage in self._stages]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)

    def skewed(self, deviations: Array) -> Array:
        """Give ã, for the third cumulant Σ coefficient * (ã b c + a b̃ c + a b c̃).

        It holds a unit's own skewness, and the link between drawing a cluster and the
        variation within it.
        """
        ends = np.cumsum([len(stage.prob) for stage in self._stages])[:-1]
        parts, above = [], np.zeros((*deviations.shape[:-1], 1))
        for stage, own in zip(self._stages, np.split(deviations, ends, -1), strict=True):
            layout, taken = stage.plan.layout, 0 if stage.plan.recipe.replace else stage.prob
            above = layout.strata.spread(layout.parents.spread(above))
            parts.append(above + own * (1 - 2 * taken) / 3)
            above = above + own * (1 - taken)
        return np.concatenate(parts, -1)

    def variance(self, values: Array) -> Array:
        first = self.plan.stages[0]
        if first.recipe.method == "systematic":
            return _systematic_variance(values, int(first.take[0]))
        return np.array([self.deviations(line) ** 2 @ self.coefficients for line in values])


def _systematic_variance(values: Array, n: int) -> Array:
    """Average over all N starts. Each row is taken by n consecutive starts, round the circle."""
    length = values.shape[-1]
    first = np.arange(length) * n % length
    centred = values - values.mean(-1, keepdims=True)
    steps = Grouping(first, length).sum(centred) - Grouping((first + n) % length, length).sum(
        centred
    )
    variance: Array = np.var(steps.cumsum(-1) * length / n, axis=-1)
    return variance
