"""Predicted variance ratios on a Dask frame, from sums by stratum and cluster.

A few passes fit the population and its calibration residuals. One more sums the scores by
cell of the design. A stand-in frame with two rows a cell, which has the same totals and the
same variance within each cell, then goes through the ordinary prediction.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core.arrays import Array, Grouping, divide
from surveysel.core.checks import Name
from surveysel.core.errors import FitError, SurveyError
from surveysel.design.columns import Design
from surveysel.design.recipe import StageRecipe
from surveysel.efficiency.frame_plan import plan_on_frame
from surveysel.efficiency.frame_steps import on_frame
from surveysel.efficiency.population import FramedDesign
from surveysel.efficiency.prediction import predict
from surveysel.estimators.algebra import invert
from surveysel.estimators.condition import Condition
from surveysel.estimators.estimand import Estimand
from surveysel.estimators.regression import Regression
from surveysel.estimators.statistic import Statistic
from surveysel.estimators.sums import Ratio, Total
from surveysel.sampling.census import design_column
from surveysel.sampling.dask_census import DaskCensus
from surveysel.sampling.partitions import fold
from surveysel.sampling.plan import Plan, StagePlan
from surveysel.weighting.chain import Chain
from surveysel.weighting.steps import Calibration

_MOST_PASSES = 25
_MOST_TARGETS = 2000


def _needs_memory(what: str, remedy: str = "") -> SurveyError:
    return SurveyError(
        f"frame is a Dask DataFrame, and {what} needs it in memory. {remedy}If the columns in use "
        "fit, pass frame[columns].compute()."
    )


def streamed_ratios(
    estimand: Estimand,
    statistic: Statistic,
    estimates: Array,
    sample: pd.DataFrame,
    design: Design,
    frame: Any,
    reps: int,
) -> Array:
    """Give `var_ratio_predicted`. The sample's estimates, a line a group, start the search."""
    recipe = design.recipe
    if reps:
        raise _needs_memory("simulation", "Pass reps=0 for the prediction alone. ")
    if not isinstance(statistic, Total | Ratio | Regression):
        raise _needs_memory("a prediction for a quantile or a contrast")
    if (
        recipe.origin == "convenience"
        or recipe.unreachable
        or recipe.stages[0].method == "systematic"
    ):
        raise _needs_memory("a prediction for a systematic sample, or under biased selection,")
    if any(s.shares or s.method not in ("poststratify", "rake", "calibrate") for s in recipe.steps):
        raise _needs_memory("a prediction after weighting other than to counts and totals")
    plan, _ = plan_on_frame(sample, design, frame, estimand.columns)
    census = plan.stages[0].layout.census
    assert isinstance(census, DaskCensus)
    named = [
        name for step in recipe.steps for keys in (*step.margins, step.covariates) for name in keys
    ]
    last = plan.stages[-1].recipe
    driver = None if last.cluster else last.size or last.prob
    read = [*census.keys, *estimand.columns, *named, *([] if driver is None else [driver])]
    if isinstance(estimand.where, Condition):
        read += estimand.where.columns
    columns = read if isinstance(estimand.where, Condition | None) else None
    start = np.nan_to_num(estimates)
    if isinstance(statistic, Regression) and statistic.basis is not None:
        start = np.linalg.solve(statistic.basis, start.T).T
    total = partial(_sum, frame, columns)
    scores = _fitted(_Scores(estimand, start), statistic, total)
    for step, parts, weights in reversed(
        list(zip(Chain.of(design).steps, design.steps, design.chain, strict=False))
    ):
        assert isinstance(step, Calibration)
        rebuild = partial(on_frame, step, parts, weights, sample)
        scores = _calibrated(scores, rebuild, step.targets[0], total)
    sums, plain = total(_CellSums(scores, census, plan.stages[-1], driver))
    variance = _design_variance(plan, design, sums, statistic.is_total)
    population, size = census.counts.sum(), plan.size
    spread = (plain[1] - plain[0] ** 2 / population) / (population - 1)
    return divide(variance, population * max(population / size - 1, 0) * spread, np.nan)


def _sum(
    frame: Any, columns: list[Name] | None, visit: Callable[[pd.DataFrame], tuple[Array, ...]]
) -> tuple[Array, ...]:
    sums = fold(
        frame, columns, lambda part, _: visit(part), lambda a, b: tuple(map(operator.add, a, b))
    )
    assert sums is not None
    return sums


@dataclass(frozen=True)
class _Scores:
    """Computes a partition's scores at the population's values, as far as they are known."""

    estimand: Estimand
    values: Array  # (groups, terms)
    bread: Array | None = None  # (groups, terms, terms): turns equations into influence values
    residuals: list[tuple[Callable[[pd.DataFrame], Any], Array]] = field(default_factory=list)

    def equations(self, part: pd.DataFrame) -> tuple[Array, Array, Array]:
        """Give the estimating equations by row, their slope, and each row's part of that slope."""
        groups, terms = self.values.shape
        scores, slopes = np.zeros((groups, terms, len(part))), np.zeros((groups, terms, terms))
        sizes, problem = np.zeros((groups, len(part))), self.estimand.on_part(part)
        for g, own in enumerate(problem.separately() if problem else ()):
            if own.groups.length:
                rows = slice(None) if own.rows is None else own.rows
                scores[g][:, rows], slopes[g], sizes[g, rows] = own.statistic.equations(
                    self.values[g]
                )
        return scores, slopes, sizes

    def influence(self, part: pd.DataFrame) -> tuple[Array, Array, Array]:
        """Give the influence values before and after calibration, and the rows' sizes."""
        scores, _, sizes = self.equations(part)
        plain = residual = (scores if self.bread is None else self.bread @ scores).reshape(
            -1, len(part)
        )
        for rebuild, slopes in self.residuals:
            step = rebuild(part)
            residual = residual - step.expand(step.auxiliary.combine(slopes[:, None]))[:, 0]
        return plain, residual, sizes


Summer = Callable[[Callable[[pd.DataFrame], tuple[Array, ...]]], tuple[Array, ...]]


def _fitted(scores: _Scores, statistic: Statistic, total: Summer) -> _Scores:
    """Solve the estimating equations on the whole frame, by Newton's method."""
    if statistic.is_total:
        return scores
    basis = getattr(statistic, "basis", None)
    for _ in range(_MOST_PASSES):

        def visit(part: pd.DataFrame, at: _Scores = scores) -> tuple[Array, ...]:
            equations, slopes, _ = at.equations(part)
            return equations.sum(-1), slopes, (equations**2).sum(-1)

        sums, slopes, squares = total(visit)
        inverse, _ = invert(slopes)
        step = (inverse @ sums[..., None])[..., 0]
        scores = replace(
            scores, values=scores.values + step, bread=inverse if basis is None else basis @ inverse
        )
        linear = not isinstance(statistic, Regression) or statistic.family.model is None
        if linear or (sums**2 <= 1e-4 * squares).all():
            return scores
    raise FitError("The frame itself cannot be fitted: no convergence.")


def _calibrated(
    scores: _Scores, rebuild: Callable[[pd.DataFrame], Any], targets: Array, total: Summer
) -> _Scores:
    """Regress the scores on a weighting step's columns."""
    if len(targets) > _MOST_TARGETS:
        raise _needs_memory(f"a prediction with more than {_MOST_TARGETS:,} weighting cells")

    def visit(part: pd.DataFrame) -> tuple[Array, ...]:
        step = rebuild(part)
        counts, values = (
            step.collapse(np.ones((1, len(part)))),
            step.collapse(scores.influence(part)[1][:, None]),
        )
        columns = step.auxiliary
        return (
            columns.totals(counts)[0],
            columns.cross_products(counts)[0],
            columns.totals(values)[:, 0],
        )

    totals, gram, moments = total(visit)
    if not np.allclose(totals, targets, rtol=1e-6):
        raise _needs_memory("a prediction after weighting to totals that are not the frame's")
    unit = divide(1.0, np.sqrt(np.diag(gram)))
    slopes = (
        (moments * unit) @ np.linalg.pinv(gram * np.outer(unit, unit), 1e-12, hermitian=True) * unit
    )
    return replace(scores, residuals=[*scores.residuals, (rebuild, slopes)])


class _CellSums:
    """Sums by cell: the scores, the sizes, and what the variance among the cell's rows needs."""

    def __init__(
        self, scores: _Scores, census: DaskCensus, stage: StagePlan, driver: Name | None
    ) -> None:
        self.scores, self.find, self.cells = scores, census.finder(), len(census.counts)
        # The census stays behind, since this object travels to the workers.
        self.stage = replace(stage, layout=SimpleNamespace(recipe=stage.recipe), values=None)  # type: ignore[arg-type]
        self.rate, self.driver = stage.rate, driver

    def __call__(self, part: pd.DataFrame) -> tuple[Array, ...]:
        plain, residual, sizes = self.scores.influence(part)
        rows, found = self.find(part)
        cells = Grouping(rows.spread(found), self.cells)
        recipe, prob = self.stage.recipe, np.ones(len(part))
        if self.driver is not None:
            values = design_column(part, self.driver, "prob" if recipe.size is None else "size")
            prob = self.stage.expected_from(values, cells)
        elif not recipe.cluster:
            prob = cells.spread(self.rate)
        chance = prob if recipe.replace and not recipe.cluster else prob * (1 - prob)
        expanded, sizes = residual / prob, np.repeat(sizes, len(residual) // len(sizes), 0)
        lines = (residual, sizes, chance * expanded, chance * expanded**2, chance, chance > 0)
        sums = [np.broadcast_to(cells.sum(line), (len(residual), self.cells)) for line in lines]
        return np.array(sums), np.array([plain.sum(-1), (plain**2).sum(-1)])


def _design_variance(plan: Plan, design: Design, sums: Array, is_total: bool) -> Array:
    totals, sizes, first, second, chance, count = sums
    last = plan.stages[-1].recipe
    within = second if last.method == "poisson" else (second - divide(first**2, chance)).clip(0)
    if last.method != "poisson" and not last.replace:
        within = within * divide(count, count - 1)
    if not plan.stages[0].recipe.cluster:
        variance: Array = within.sum(-1)
        return variance
    framed = FramedDesign(design.recipe, Plan(tuple(_stand_in(plan))), None)
    if is_total and any(step.margins for step in design.recipe.steps):
        # With the population's size fixed, a total varies as a mean over all the rows does.
        is_total, sizes = False, np.broadcast_to(plan.stages[0].layout.census.counts, sizes.shape)
    predictions = []
    for total, size, spread in zip(totals, sizes, np.sqrt(within), strict=True):
        values = np.column_stack([total + spread, total - spread]).reshape(1, 1, -1) / 2
        shares = np.repeat(size / size.sum() / 2, 2)[None, None]
        statistic = Total([""], values) if is_total else Ratio([""], values, shares)
        predictions.append(predict(framed, statistic).variance[0])
    return np.array(predictions)


def _stand_in(plan: Plan) -> Iterator[StagePlan]:
    """Give every cell two rows. A stage that draws rows takes one of them."""
    real = plan.stages[0].layout.census
    census: Any = SimpleNamespace(cells=real.cells, counts=np.full(len(real.counts), 2))
    for stage in plan.stages:
        layout = replace(stage.layout, census=census)
        if stage.recipe.cluster:
            yield replace(stage, layout=layout)
        else:
            layout = replace(layout, recipe=StageRecipe(strata=stage.recipe.strata))
            yield StagePlan(layout, np.ones(layout.strata.size, np.intp))
