"""Naming what went wrong with a fit, or what makes its interval unreliable."""

from typing import TYPE_CHECKING

import numpy as np

from surveysel.core.arrays import Array
from surveysel.core.errors import FitError, listed, warn
from surveysel.estimators.statistic import Failure

if TYPE_CHECKING:
    from surveysel.analysis.estimation import Estimation

_EXPLANATIONS = {
    Failure.EMPTY: "There are no rows to estimate {terms} from.",
    Failure.SINGULAR: (
        "The terms {terms} are collinear, or stand for a level with no rows. Drop or merge a term."
    ),
    Failure.SEPARATION: (
        "Separation: the terms {terms} predict the response perfectly in some rows, so their "
        "coefficients are infinite. Drop a term, or merge levels in which the response is constant."
    ),
    Failure.DIVERGED: (
        "The fit did not converge. Try the family's default link or a log link, or fewer terms."
    ),
    Failure.UNDEFINED: "{terms} is undefined: its denominator is 0. Check the denominator.",
}


def diagnose(estimation: "Estimation", columns: dict[str, Array], intervals: bool) -> None:
    """Raise if nothing could be estimated; otherwise warn, once for each kind of trouble."""
    problem, failure = estimation.problem, columns["failure"].astype(int)
    if failure.any():
        group, term = np.argwhere(failure)[0]
        blamed = columns["culprit"][group] > 0
        terms = np.array(problem.statistic.terms, object)[blamed if blamed.any() else slice(None)]
        message = _EXPLANATIONS[Failure(failure[group, term])].format(terms=listed(terms))
        if problem.labels is not None:
            message = f"No estimate{_groups(estimation, failure.any(-1))}. In the first: {message}"
        if failure.all():
            raise FitError(message)
        warn(message)
    if not intervals:
        return
    spent = (columns["df"] <= 0) & (failure == 0)
    if spent.any():
        warn(
            f"No degrees of freedom are left{_groups(estimation, spent.any(-1))}, so the limits "
            "are NaN: there are too few first-stage units for the strata and terms. Use fewer "
            "terms or larger groups, or set df=."
        )
    open_ended = np.isnan(columns["ci_low"] + columns["ci_high"]) & ~spent & (failure == 0)
    if open_ended.any():
        warn(
            f"The sample is too small to bound an estimate{_groups(estimation, open_ended.any(-1))}, "
            "so a limit is NaN. Use larger groups, or a less extreme quantile."
        )
    _warn_of_imbalance(estimation, columns, ~(spent | (failure > 0)).all(-1))


def _groups(estimation: "Estimation", flagged: Array) -> str:
    labels = estimation.problem.labels
    return "" if labels is None else f" for {listed(labels.names)} = {listed(labels[flagged], 4)}"


def _warn_of_imbalance(estimation: "Estimation", columns: dict[str, Array], usable: Array) -> None:
    pass
