"""Naming what went wrong with a fit, or what makes its interval unreliable."""

from typing import Any

import numpy as np

from surveysel.analysis.estimation import Estimation
from surveysel.core.arrays import Array
from surveysel.core.errors import FitError, counted, listed, warn
from surveysel.estimators.statistic import Failure
from surveysel.variance.intervals import p_value, t_quantile

# Warn if, by its units' weights, a 95% interval would cover less often than this.
_LEAST_COVERAGE = 0.91
_FEWEST_CLUSTERS = 5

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


def diagnose(estimation: Estimation, columns: dict[str, Array], intervals: bool) -> None:
    """Raise if nothing could be estimated; otherwise warn, once for each kind of trouble."""
    problem = estimation.problem
    failure: Any = columns["failure"].astype(int)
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
            f"Too few rows bound an estimate{_groups(estimation, open_ended.any(-1))}, "
            "so a limit is NaN. Use larger groups, or a less extreme quantile."
        )
    _warn_of_imbalance(estimation, columns, ~(spent | (failure > 0)).all(-1))


def _groups(estimation: Estimation, flagged: Array) -> str:
    labels = estimation.problem.labels
    return "" if labels is None else f" for {listed(labels.names)} = {listed(labels[flagged], 4)}"


def _warn_of_imbalance(estimation: Estimation, columns: dict[str, Array], usable: Array) -> None:
    rules, design = estimation.rules, estimation.design
    if rules.bias_reduced or rules.df is not None:
        return
    names = ("units", "effective_units", "effective_df", "variance_seen")
    units, effective, effective_df, seen = (columns[name][:, 0] for name in names)
    df = np.maximum(columns["df"][:, 0], 1)
    reach = t_quantile(df, 0.05) * np.sqrt(np.nan_to_num(seen).clip(0, 1))
    coverage = 1 - p_value(reach, np.ones(len(df)), np.minimum(effective_df, df))
    clustered = bool(design.recipe.stages[0].cluster)
    unreliable = (coverage < _LEAST_COVERAGE) | (clustered & (effective < _FEWEST_CLUSTERS))
    unreliable &= usable & np.isfinite(effective) & (columns["se"] > 0).any(-1)
    if not unreliable.any():
        return
    worst = int(np.where(unreliable, effective, np.inf).argmin())
    unit = "cluster" if clustered else "row"
    cause = "a few clusters dominate" if clustered else "a few weights are extreme"
    if clustered and effective[worst] > 0.8 * units[worst]:
        cause = "there are few clusters"
    scope = "" if estimation.problem.labels is None else " on that group alone, with where="
    remedies = [] if clustered else ["trim() the weights"]
    if estimation.problem.statistic.reduces_bias and not design.recipe.replicates:
        remedies.insert(0, "use variance='bias-reduced'")
    else:
        remedies.insert(0, f"set df={max(1, min(effective_df[worst], df[worst])):.0f}{scope}")
    warn(
        f"Intervals{_groups(estimation, unreliable)} may be too narrow, because {cause}: "
        f"{counted(int(units[worst]), unit)} carry the weight of {effective[worst]:.1f} equal "
        f"ones. To allow for that, {' or '.join(remedies)}."
    )
