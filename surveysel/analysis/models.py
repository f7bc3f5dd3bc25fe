"""Weighted regression."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from surveysel.analysis.table import Options, estimate
from surveysel.core.checks import Keys, Name
from surveysel.core.random import Seed
from surveysel.estimators.condition import Where
from surveysel.estimators.expression import caller_namespace
from surveysel.estimators.requests import Request

if TYPE_CHECKING:
    from surveysel.analysis.results import SurveyResults


def regress(
    formula: str,
    data: pd.DataFrame,
    *,
    family: Any = "gaussian",
    offset: Name | None = None,
    exposure: Name | None = None,
    by: Keys | None = None,
    where: Where = None,
    alpha: float = 0.05,
    df: float | None = None,
    single_unit: str | None = None,
    variance: str = "standard",
    frame: pd.DataFrame | None = None,
    reps: int = 1000,
    seed: Seed = None,
) -> pd.DataFrame:
    """Fit a weighted regression, and give its coefficient table.

    Parameters
    ----------
    formula : str
        A patsy formula, such as ``"y ~ x + C(group)"``. A binary response models True, 1,
        or the last level of text.
    family : str or statsmodels family
        "gaussian", "binomial", "poisson" or "gamma", or one of those statsmodels families
        with any of its links.
    offset : str, optional
        A column or expression added to the linear predictor, like ``offset(x)`` in the formula.
    exposure : str, optional
        A column whose logarithm is the offset, for a log link.
    data, by, where, alpha, df, single_unit, variance, frame, reps, seed
        As in `mean`.

    Returns
    -------
    DataFrame
        One row a coefficient, with the columns of `mean` and `p_value`.

    Raises
    ------
    FitError
        Under separation, collinearity or non-convergence. With `by`, a group that cannot be
        fitted gets NaN and a warning, unless all fail.

    Examples
    --------
    >>> sample = ss.stratified_sample(schools, "level", 300, seed=1)
    >>> ss.regress("award ~ poverty", sample, family="binomial").index.tolist()
    ['Intercept', 'poverty']
    """
    request = Request(data, caller_namespace(), by, where)
    estimand = request.regression(formula, family, offset, exposure)
    return estimate(
        estimand, data, Options(alpha, df, single_unit, frame, reps, seed, variance=variance)
    )


def glm(
    formula: str,
    data: pd.DataFrame,
    *,
    family: Any = "gaussian",
    offset: Name | None = None,
    exposure: Name | None = None,
    by: Keys | None = None,
    where: Where = None,
    alpha: float = 0.05,
    df: float | None = None,
    single_unit: str | None = None,
    variance: str = "standard",
    frame: pd.DataFrame | None = None,
    reps: int = 1000,
    seed: Seed = None,
) -> "SurveyResults | Any":
    """Fit the model of `regress`, and give a statsmodels results object.

    Parameters
    ----------
    formula, family, offset, exposure
        As in `regress`.
    data, by, where, alpha, df, single_unit, variance, frame, reps, seed
        As in `mean`.

    Returns
    -------
    SurveyResults
        Or, with `by`, a dict of them by group.

    Examples
    --------
    >>> sample = ss.stratified_sample(schools, "level", 300, seed=1)
    >>> fit = ss.glm("score ~ poverty + level", sample)
    >>> fit.wald_test_terms().table.index.tolist()
    ['Intercept', 'level', 'poverty']
    """
    from surveysel.analysis.results import fit_results  # statsmodels is slow to import

    estimand = Request(data, caller_namespace(), by, where).regression(
        formula, family, offset, exposure
    )
    return fit_results(
        estimand, data, Options(alpha, df, single_unit, frame, reps, seed, variance=variance)
    )
