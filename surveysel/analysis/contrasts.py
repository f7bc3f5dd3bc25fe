"""Differences between groups, and other functions of several estimates."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from surveysel.analysis.table import Options, estimate
from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError, show
from surveysel.core.random import Seed
from surveysel.estimators.condition import Where
from surveysel.estimators.derived import Contrast
from surveysel.estimators.estimand import Problem
from surveysel.estimators.expression import caller_namespace
from surveysel.estimators.requests import Request

Rule: TypeAlias = Mapping[Any, float] | Callable[[pd.DataFrame], Any]

MAX_PAIRS = 5000


def contrast(
    formula: Name,
    data: pd.DataFrame,
    *,
    contrasts: Mapping[str, Rule] | None = None,
    statistic: str | None = None,
    family: Any = "gaussian",
    q: float | Sequence[float] = 0.5,
    by: Keys | None = None,
    where: Where = None,
    alpha: float = 0.05,
    df: float | None = None,
    single_unit: str | None = None,
    frame: pd.DataFrame | None = None,
    reps: int = 1000,
    seed: Seed = None,
) -> pd.DataFrame:
    """Estimate differences between groups, or any smooth function of several estimates.

    Groups that share clusters or weights are correlated, and this accounts for it.

    Parameters
    ----------
    formula, statistic, family, q
        What to estimate, as in `design_effect`.
    contrasts : mapping, optional
        For each name, coefficients by label, or a function of the estimates such as
        ``lambda m: m["high"] / m["middle"]``. The label is the group if there is one term,
        the term if there are no groups, and (group, term) otherwise. By default, the
        difference of every pair of groups, or else of every pair of terms.
    data, by, where, alpha, df, single_unit, frame, reps, seed
        As in `mean`.

    Returns
    -------
    DataFrame
        One row a contrast, with the columns of `regress`. `p_value` tests against 0.

    Examples
    --------
    >>> sample = ss.cluster_sample(schools, "district", 60, seed=1)
    >>> ss.contrast("score", sample, by="level").index.tolist()
    ['high - elementary', 'middle - elementary', 'middle - high']
    """
    estimand = Request(data, caller_namespace(), by, where).either(formula, statistic, family, q)
    estimand.finish = lambda problem: _contrasted(problem, contrasts)
    return estimate(estimand, data, Options(alpha, df, single_unit, frame, reps, seed))


def _contrasted(problem: Problem, contrasts: Mapping[str, Rule] | None) -> Problem:
    terms = problem.statistic.terms
    labels: list[Any] = terms
    if problem.labels is not None:
        groups = problem.labels.tolist()
        labels = groups if len(terms) == 1 else list(itertools.product(groups, terms))
    if contrasts is None:
        contrasts = _pairs(problem, labels)
    if not isinstance(contrasts, Mapping) or not contrasts:
        raise SurveyError("contrasts must be a dict by name, such as {'gap': {'a': 1, 'b': -1}}.")
    functions = [_function(name, rule, labels) for name, rule in contrasts.items()]
    names, linear = list(contrasts), not any(map(callable, contrasts.values()))

    def function(estimates: Array) -> Array:
        return np.column_stack([each(estimates) for each in functions])

    return problem.pooled(
        lambda inner: Contrast(names, inner, function, linear), pd.Index(names, name="term")
    )


def _pairs(problem: Problem, labels: list[Any]) -> dict[str, Rule]:
    terms = problem.statistic.terms
    compared = terms if problem.labels is None else problem.labels.tolist()
    if not 1 < len(compared) <= np.sqrt(2 * MAX_PAIRS):
        raise SurveyError(
            f"There are {len(compared):,} estimates to compare in pairs, and from 2 to 100 are "
            "allowed. Name groups with by=, or give contrasts=."
        )
    pairs = list(itertools.combinations(compared, 2))
    if labels == compared:
        return {f"{b} - {a}": {b: 1, a: -1} for a, b in pairs}
    return {f"{t}: {b} - {a}": {(b, t): 1, (a, t): -1} for a, b in pairs for t in terms}


def _function(name: str, rule: Rule, labels: list[Any]) -> Callable[[Array], Array]:
    def unknown(label: object) -> SurveyError:
        hint = checks.suggestion(label, labels)
        return SurveyError(f"contrasts[{name!r}]: there is no estimate {show(label)}. {hint}")

    if callable(rule):
        columns = pd.Index(labels, tupleize_cols=False)

        def smooth(estimates: Array) -> Array:
            try:
                values = np.asarray(rule(pd.DataFrame(estimates, columns=columns)), float)
            except KeyError as error:
                raise unknown(error.args[0]) from error
            if values.shape != estimates.shape[:1]:
                raise SurveyError(
                    f"contrasts[{name!r}] must combine estimates, as in m['a'] / m['b']."
                )
            return values

        return smooth
    if not isinstance(rule, Mapping) or not rule:
        raise SurveyError(f"contrasts[{name!r}] must be coefficients by label, or a function.")
    for label in rule:
        if label not in labels:
            raise unknown(label)
    places, coefficients = (
        [labels.index(label) for label in rule],
        np.array(list(rule.values()), float),
    )
    return lambda estimates: estimates[:, places] @ coefficients
