"""Predictive margins and average marginal effects."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.analysis.estimation import Estimation
from surveysel.analysis.table import results, tabulate
from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError
from surveysel.core.labels import label_index
from surveysel.estimators.derived import Contrast, Margins
from surveysel.estimators.regression import Regression
from surveysel.estimators.requests import Model
from surveysel.estimators.statistic import Statistic
from surveysel.estimators.variables import Variable


def predictive_margins(
    model: Model, estimation: Estimation, at: Keys | Mapping[Name, Sequence[Any]]
) -> pd.DataFrame:
    names = _predictors(model, list(at) if isinstance(at, Mapping) else at, "at")
    grid = []
    for name in names:
        values = at[name] if isinstance(at, Mapping) else _levels(model, estimation, name)
        if values is None:
            raise SurveyError(
                f"at: {name!r} is numeric. Give its values, as in {{{name!r}: [0, 1]}}."
            )
        grid.append(list(values) if np.ndim(values) else [values])
    settings = list(itertools.product(*grid))
    changes = [
        {n: _constant(v, estimation) for n, v in zip(names, s, strict=True)} for s in settings
    ]
    labels = label_index(list(map(list, zip(*settings, strict=True))), names)
    return _table(estimation, _margins(model, estimation, changes), labels)


def marginal_effects(model: Model, estimation: Estimation, columns: Keys | None) -> pd.DataFrame:
    in_terms = [name for term in model.formula.terms for f in term for name in f.expression.columns]
    tables = []
    for name in _predictors(model, in_terms if columns is None else columns, "columns"):
        levels = _levels(model, estimation, name)
        if levels is None:
            # A central difference, small beside the spread and beside any value's distance from 0.
            values = estimation.problem.columns[name].take(estimation.problem.rows).values
            step = 1e-4 * min(values.std() or 1.0, values.min() if values.min() > 0 else np.inf)
            changes = [{name: Variable("number", values + shift)} for shift in (-step, step)]
            terms, scale = [str(name)], 2 * step
        else:
            changes = [{name: _constant(level, estimation)} for level in levels]
            terms, scale = [f"{name}[T.{level}]" for level in levels[1:]], 1.0

        def against_first(margins: Array, scale: float = scale) -> Array:
            differences: Array = (margins[:, 1:] - margins[:, :1]) / scale
            return differences

        effects = Contrast(terms, _margins(model, estimation, changes), against_first, linear=True)
        tables.append(_table(estimation, effects, pd.Index(terms, name="term")))
    return pd.concat(tables)


def _predictors(model: Model, keys: Keys, argument: str) -> tuple[Name, ...]:
    names = checks.as_names(keys, argument)
    if not names:
        raise SurveyError(f"{argument} names no predictor of the model. Give a column's name.")
    checks.check_columns(pd.Index(model.predictors), names, argument, "model")
    return names


def _levels(model: Model, estimation: Estimation, name: Name) -> list[Any] | None:
    """Give a predictor's levels, or None if it enters as a number."""
    variable = estimation.problem.columns[name].take(estimation.problem.rows)
    uses = [f for term in model.formula.terms for f in term if name in f.expression.columns]
    if variable.kind == "number" and not any(f.label.startswith(("C(", "factor(")) for f in uses):
        return None
    return variable.categories()[1].tolist()


def _constant(value: object, estimation: Estimation) -> Variable:
    one = Variable.read(pd.Series([value]))
    return one.take(np.zeros(estimation.problem.groups.length, np.intp))


def _margins(
    model: Model, estimation: Estimation, changes: Sequence[Mapping[Name, Variable]]
) -> Margins:
    problem, regression = estimation.problem, estimation.problem.statistic
    assert isinstance(regression, Regression)
    checks.check_size(len(changes) * regression.x.size, "This grid of margins", "Use fewer values.")
    scenarios, variables = [], problem.variables
    for change in changes:
        x, offset = model.at({**variables, **change}, problem.groups.length)
        x = x if regression.basis is None else regression.basis.T @ x
        scenarios.append((x[:, None], offset[None]))
    return Margins(
        [str(k) for k in range(len(changes))], replace(regression, basis=None), scenarios
    )


def _table(estimation: Estimation, statistic: Statistic, labels: pd.Index) -> pd.DataFrame:
    problem = replace(estimation.problem, statistic=statistic, term_labels=labels)
    rules = replace(estimation.rules, bias_reduced=False)
    return tabulate(problem, results(Estimation(estimation.design, problem, rules)))
