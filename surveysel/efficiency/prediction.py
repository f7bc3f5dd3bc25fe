"""Predicting an estimate's mean and variance from the frame, with no random draws."""

from typing import NamedTuple

import numpy as np

from surveysel.core.arrays import Array, Runs, divide
from surveysel.efficiency.population import FramedDesign
from surveysel.estimators.statistic import Statistic
from surveysel.sampling.plan import StagePlan


class Prediction(NamedTuple):
    mean: Array
    variance: Array


def predict(framed: FramedDesign, statistic: Statistic) -> Prediction:
    """The statistic's rows must be in the design's order."""
    plan = framed.plan
    trace, _ = framed.chain.forward(framed.expected_weights(plan.expected[None]))
    fit = statistic.fit(trace[-1].values)
    scores, pull = framed.chain.backward(trace, fit.influence())
    variance = np.zeros(scores.shape[:2])
    reach = np.ones((1, 1))
    for stage in plan.stages:
        reach = stage.layout.parents.spread(reach)
        by_stratum = stage_variance(stage, stage.layout.rows.sum(scores), stage.expected[None])
        variance += divide(by_stratum, reach).sum(-1)
        reach = stage.layout.strata.spread(reach) * stage.expected
    for effect, rate, copies in pull.response:
        variance += divide(effect**2 * (1 - rate), copies).sum(-1)
    for errors in pull.outside:
        variance += (errors**2).sum(-1)
    return Prediction(fit.estimate[0], variance[:, 0])


def stage_variance(stage: StagePlan, totals: Array, prob: Array) -> Array:
    """Give, by stratum, the variance of Σ totals / prob over the units drawn."""
    strata, recipe = stage.layout.strata, stage.recipe
    if recipe.method == "systematic":
        return _systematic_variance(totals, int(stage.take[0]))
    expanded = divide(totals, prob)
    chance = prob if recipe.replace else prob * (1 - prob)
    if recipe.method == "poisson":
        return strata.sum(chance * expanded**2)
    centre = divide(strata.sum(chance * expanded), strata.sum(chance))
    variance = strata.sum(chance * (expanded - strata.spread(centre)) ** 2)
    if recipe.replace:
        return variance
    count = strata.sum(chance > 0)
    return variance * divide(count, count - 1)


def _systematic_variance(values: Array, n: int) -> Array:
    """Average over all N starts. Each row is taken by n consecutive starts, round the circle."""
    length = values.shape[-1]
    values = values - values.mean(-1, keepdims=True)
    from surveysel.core.arrays import Grouping

    first = np.arange(length) * n % length
    steps = Grouping(first, length).sum(values) - Grouping((first + n) % length, length).sum(values)
    return np.var(steps.cumsum(-1) * length / n, axis=-1, keepdims=True)
