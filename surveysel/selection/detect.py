"""Testing whether selection matters for a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from surveysel.analysis.estimation import Estimation
from surveysel.analysis.table import Options, prepare, results
from surveysel.core.arrays import Array, Batch
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, listed, warn
from surveysel.design.columns import Design
from surveysel.design.recipe import Recipe
from surveysel.estimators.condition import Where
from surveysel.estimators.estimand import Estimand
from surveysel.estimators.expression import caller_namespace
from surveysel.estimators.formula import Formula
from surveysel.estimators.regression import Regression
from surveysel.estimators.requests import Request
from surveysel.variance.intervals import p_value
from surveysel.variance.linearised import covariance
from surveysel.variance.sample import WholeSample


def as_model(request: Request, formula: Name, family: Any) -> Estimand:
    """Ask for a regression, reading 'y' as the model 'y ~ 1'."""
    parsed = request.formula(formula)
    if parsed.responses:
        return request.regression(formula, family)
    response = f"Q({formula!r})" if formula in request.data.columns else str(formula).lstrip("~ ")
    estimand = request.regression(f"{response} ~ 1", family)
    estimand.label_terms = lambda: pd.Index([parsed.variables()[0].label], name="term")
    return estimand


def selection_test(
    formula: Name,
    data: pd.DataFrame,
    *,
    family: Any = "gaussian",
    where: Where = None,
    df: float | None = None,
    single_unit: str | None = None,
) -> pd.DataFrame:
    """Test whether weighting changes a model's coefficients by more than chance.

    If the model is right and selection depends only on its predictors, the weighted and
    unweighted fits estimate the same thing. A small p-value says that selection depends on
    the response, or that the model is wrong. That null is about the process behind the
    population, so the variance takes no finite-population correction.

    Parameters
    ----------
    formula : str
        A model, or one variable for its mean.
    data : DataFrame
        A sample with unequal weights.
    family, where, df, single_unit
        As in `regress`.

    Returns
    -------
    DataFrame
        By coefficient: `unweighted`, `weighted`, their `difference` and its `se`, the t
        `statistic`, `df` and `p_value`. The last row, "joint", has the F test of them all. If
        the weights were estimated without the response, a `note` says what the test misses.

    Examples
    --------
    >>> frame = ss.datasets.t1().eval("s = 0.1 + 0.8 * (log_y < 1)")
    >>> sample = ss.poisson_sample(frame, "s", seed=1)
    >>> bool(ss.selection_test("log_y ~ z1 + z2 + z3", sample).loc["joint", "p_value"] < 0.001)
    True
    """
    estimand = as_model(Request(data, caller_namespace(), None, where), formula, family)
    estimation = prepare(estimand, data, Options(df=df, single_unit=single_unit))
    design, regression = estimation.design, estimation.problem.statistic
    group = estimation.only
    if np.ptp(group.weights) <= 1e-9 * group.weights.max():
        raise SurveyError(
            "All the rows in use have the same weight, so the two fits are the same and say "
            "nothing about selection. Use known probabilities (declare(prob=...)), or see how "
            "much unknown ones could matter with selection_sensitivity()."
        )
    assert isinstance(regression, Regression)
    plain = replace(design.recipe, steps=(), replicates=None)
    equal = replace(estimation, design=Design(plain, design.nesting, (np.ones(design.length),)))
    fitted = results(estimation, intervals=False)
    weighted, unweighted = fitted["estimate"], results(equal, intervals=False)["estimate"]
    step, matrix = _step_from_null(estimation, regression, group.batch, group.weights)
    difference, se = weighted - unweighted, np.sqrt(np.diag(matrix))
    dof = group.degrees_of_freedom(regression.lost_df).item()
    # Weights that vary only between the model's own cells leave some coefficients as they are.
    tested = se > 1e-7 * fitted["se"] + 1e-13 * np.abs(weighted)
    if not tested.any():
        raise SurveyError(
            "The weights vary only between cells that the model already separates, so the two "
            "fits are the same and there is nothing to test."
        )
    se = np.where(tested, se, np.nan)
    t = step / se
    columns = {"unweighted": unweighted, "weighted": weighted, "difference": difference, "se": se}
    columns |= {
        "statistic": t,
        "df": np.full(len(t), dof),
        "p_value": p_value(step, se, np.array(dof)),
    }
    table = pd.DataFrame(columns, estimation.problem.term_labels)
    correlation = (matrix / np.outer(se, se))[np.ix_(tested, tested)]
    table.loc["joint", ["statistic", "df", "p_value"]] = _joint(
        t[tested], correlation, dof + regression.lost_df * (df is None), df is None
    )
    if note := _blind_spot(design.recipe, estimand.formula):
        table["note"] = [""] * len(t) + [note]
        warn(note)
    return table


def _step_from_null(
    estimation: Estimation, regression: Regression, batch: Batch, weights: Array
) -> tuple[Array, Array]:
    """Give the step from the unweighted fit towards the weighted one, and its covariance.

    For a linear model the step is the whole difference.
    """
    design, ones = estimation.design, np.ones(weights.shape)
    if design.recipe.published:
        raise SurveyError(
            "selection_test needs the strata and clusters, which published replicate weights "
            "hide. Declare the sample with those, or with its weight alone."
        )
    # Under the null the unweighted fit is the better one, so both use its residuals.
    null = replace(regression, basis=None).fit(ones).estimate
    influence = regression.influence(null, weights)[:, 0]
    step, units = influence @ weights[0], design.nesting.levels[0].units
    if (
        regression.family.name == "binomial"
        and units.size == units.length
        and np.isin(regression.y, (0, 1)).all()
    ):
        # Squared residuals mislead when few heavy rows have the event, and the null gives the
        # variance: so use a response that is one standard deviation from its mean.
        mean = regression.family.mean(regression.predictor(null))
        typical = replace(regression, y=mean + np.sqrt(mean * (1 - mean)))
        scores = (typical.influence(null, weights) * weights - typical.influence(null, ones))[:, 0]
        return step, scores @ scores.T
    whole = WholeSample(design, design.nesting.with_replacement(), estimation.rules.single_unit)
    scores, spreads = whole.scores(whole.widen(influence, batch.rows))
    scores -= whole.widen(regression.influence(null, ones)[:, 0], batch.rows)
    return step, covariance([*spreads, *whole.lineariser.spreads(scores)])


def _joint(t: Array, correlation: Array, df: float, adjust: bool) -> list[float]:
    """Give Hotelling's form of the Wald test, which allows for an estimated covariance."""
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 1e-9
    rank, wald = kept.sum(), ((t @ vectors[:, kept]) ** 2 / values[kept]).sum()
    df_den = df - rank + 1 if adjust else df
    statistic = wald / rank * (df_den / df if adjust and df_den > 0 else 1)
    return [statistic, df_den, scipy.special.fdtrc(rank, df_den, statistic)]


def _blind_spot(recipe: Recipe, formula: Formula) -> str | None:
    """Say so if part of the weights was estimated from columns other than the response."""
    used: list[Name] = []
    for step in recipe.steps:
        used += [name for keys in step.margins for name in keys]
        used += step.covariates if step.formula is None else [step.formula]
    if not used or set(used) & set(formula.responses[0].expression.columns):
        return None
    return (
        f"Weights estimated from {listed(dict.fromkeys(used))} cannot detect selection on the "
        "response beyond what those columns carry, so a large p-value does not rule it out."
    )
