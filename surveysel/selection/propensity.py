"""Estimated weights for a convenience sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from surveysel.analysis.estimation import Estimation
from surveysel.analysis.table import Options, check_scale
from surveysel.core import checks
from surveysel.core.arrays import Array, Runs
from surveysel.core.errors import SurveyError
from surveysel.design.columns import Design, attach, read_design
from surveysel.design.recipe import StepRecipe
from surveysel.estimators.algebra import condition
from surveysel.estimators.covariates import Covariates
from surveysel.estimators.estimand import Problem
from surveysel.estimators.expression import caller_namespace
from surveysel.estimators.sums import Total
from surveysel.sampling.execute import check_population
from surveysel.weighting.apply import design_to_weight, with_step
from surveysel.weighting.replicates import resampled


def propensity_weights(
    sample: pd.DataFrame,
    formula: str,
    *,
    frame: pd.DataFrame | None = None,
    reference: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Weight a convenience sample by the inverse of its estimated selection probabilities.

    The probabilities follow a logistic model, fitted so that the weighted sample matches the
    population's total of every term. Standard errors account for that fit, and for the
    sampling error of a reference. Such weights cannot undo selection on the outcome.

    Parameters
    ----------
    sample : DataFrame
        A sample with no weights: from `convenience_sample`, or ``declare(data)``.
    formula : str
        The predictors of selection, such as ``"age + sex"``.
    frame : DataFrame, optional
        The population, the sample's own rows included.
    reference : DataFrame, optional
        A probability sample of the population, independent of `sample`, in place of `frame`.

    Returns
    -------
    DataFrame
        The sample, with weights that add up to the population's size.

    Examples
    --------
    >>> frame = schools.assign(keen=1 / (1 + np.exp(3 - schools["poverty"] / 40)))
    >>> sample = ss.convenience_sample(frame, "keen", seed=1)
    >>> sample = ss.propensity_weights(sample, "poverty", frame=frame)
    >>> bool(np.isclose(ss.mean("poverty", sample)["estimate"].iloc[0], frame["poverty"].mean()))
    True
    """
    design = design_to_weight(sample)
    checks.one_of(frame=frame, reference=reference)
    if design.recipe.scaled or np.any(design.weights[design.weights > 0] != 1):
        raise SurveyError(
            "propensity_weights is for a sample without weights, and this one has them. Make it "
            "the first weighting step; to adjust known weights, use calibrate()."
        )
    covariates = Covariates(formula, sample, caller_namespace())
    names, matrix = covariates.coding.names, covariates.matrix
    condition(matrix.copy(), names)
    parts = {f"x{j}": column for j, column in enumerate(matrix)}
    if reference is None:
        frame = checks.check_frame(frame, "frame")
        check_population(frame, "pass the sample as reference=")
        targets = covariates.on(frame, "frame").sum(1)
    else:
        targets, covariance = _estimated_totals(reference, covariates)
        # Any N with N'N = covariance will do, so its rows can ride along in any order.
        noise = np.zeros(matrix.shape)
        noise[:, : len(names)] = _root(covariance)
        parts |= {f"noise{j}": column for j, column in enumerate(noise)}

    def explain(error: Array) -> str:
        return (
            "No selection probabilities make the sample match the population: the worst term is "
            f"{names[int(error.argmax())]!r}. The sample misses a part of the population, or has "
            "more rows in a part than the population does. Use fewer terms, or merge levels."
        )

    source = "frame" if reference is None else "reference"
    step = StepRecipe("propensity", (), tuple(names), "propensity", source=source, formula=formula)
    return attach(sample, _as_selected(sample, with_step(design, step, parts, explain, targets)))


def _estimated_totals(reference: pd.DataFrame, covariates: Covariates) -> tuple[Array, Array]:
    design = read_design(reference, "reference")
    if design.steps:
        design.require_whole("A weighted reference", "Pass it unfiltered.")
    rows = np.flatnonzero(design.weights > 0)
    names = covariates.coding.names
    totals = Total(names, covariates.on(reference.iloc[rows], "reference")[:, None])
    check_scale(totals, design)
    problem = Problem(totals, reference.index, rows, Runs.single(len(rows)), None, pd.Index(names))
    return Estimation(design, problem, Options().rules(reference, design, rows)).covariance()


def _root(covariance: Array) -> Array:
    se = np.sqrt(np.diag(covariance))
    unit = np.where(se > 0, se, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    root: Array = se[:, None] * vectors * np.sqrt(values.clip(0))
    return root


def _as_selected(sample: pd.DataFrame, design: Design) -> Design:
    """Let the variance treat units as kept independently, with the estimated probabilities."""
    design = replace(design, recipe=replace(design.recipe, scaled=True))
    (first, *later), (stage, *_) = design.nesting.levels, design.recipe.stages
    if later or stage.strata or design.recipe.published or not design.weights.all():
        return design
    prob = first.units.counts / first.units.sum(design.weights)
    nesting = replace(design.nesting, levels=(replace(first, prob=prob, independent=True),))
    design, replicates = replace(design, nesting=nesting), design.recipe.replicates
    if replicates is None:
        return design
    return resampled(sample, design, replicates.method, replicates.count, None, replicates.key)
