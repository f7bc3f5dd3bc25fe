"""A fitted model's predictions for new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.estimators.estimand import Problem
from surveysel.estimators.family import Family
from surveysel.estimators.formula import read_variables
from surveysel.estimators.requests import Model
from surveysel.variance.intervals import t_quantile


def linear_predictor(
    model: Model,
    problem: Problem,
    data: pd.DataFrame | Mapping[Name, Any] | None,
    basis: Array,
    coefficients: Array,
    covariance: Array,
) -> tuple[pd.Index, Array, Array]:
    """Give the rows' labels, and the linear predictor with its standard error."""
    if data is None:
        variables = problem.variables
        labels = problem.row_labels if problem.rows is None else problem.row_labels[problem.rows]
    else:
        if isinstance(data, Mapping):
            scalars = all(np.ndim(value) == 0 for value in data.values())
            data = pd.DataFrame(dict(data), index=[0] if scalars else None)
        labels = checks.check_frame(data, "exog").index
        variables = read_variables(data, model.predictors, "exog", "new data")
    complete = np.ones(len(labels), bool)
    for variable in variables.values():
        complete &= ~variable.missing
    rows = np.flatnonzero(complete)
    eta, se = np.full((2, len(labels)), np.nan)
    if len(rows):
        x, offset = model.at({name: v.take(rows) for name, v in variables.items()}, len(rows))
        x = basis.T @ x
        eta[rows] = coefficients @ x + offset
        se[rows] = np.sqrt(((covariance @ x) * x).sum(0).clip(0))
    return labels, eta, se


@dataclass(frozen=True)
class Predictions:
    """Predicted means, whose intervals are symmetric on the scale of the link."""

    row_labels: pd.Index
    eta: Array
    se_eta: Array
    family: Family
    df: float

    def linear(self) -> "Predictions":
        return replace(self, family=Family("gaussian"))

    @property
    def predicted_mean(self) -> "pd.Series[float]":
        return pd.Series(self.family.mean(self.eta), self.row_labels)

    @property
    def se_mean(self) -> "pd.Series[float]":
        return pd.Series(self.se_eta * np.abs(self.family.slope(self.eta)), self.row_labels)

    def conf_int(self, alpha: float = 0.05) -> Array:
        t = t_quantile(np.array([self.df]), checks.alpha_level(alpha))
        ends = self.eta[:, None] + t * self.se_eta[:, None] * [-1, 1]
        return np.sort(self.family.mean(ends))  # some links are decreasing

    def table(self, alpha: float = 0.05) -> pd.DataFrame:
        values = np.column_stack([self.predicted_mean, self.se_mean, self.conf_int(alpha)])
        return pd.DataFrame(values, self.row_labels, ["estimate", "se", "ci_low", "ci_high"])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return self.table(alpha).set_axis(names, axis=1)
