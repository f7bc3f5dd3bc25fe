"""Post-stratification, raking and calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError, listed
from surveysel.core.labels import ByLabel
from surveysel.design.columns import attach
from surveysel.design.recipe import StepRecipe
from surveysel.sampling.execute import Frame
from surveysel.weighting.apply import design_to_weight, with_step
from surveysel.weighting.targets import is_covariate, read_targets


def poststratify(
    sample: pd.DataFrame, by: Keys, *, frame: "Frame | None" = None, totals: "ByLabel | None" = None
) -> pd.DataFrame:
    """Scale the weights in each cell so that they add up to its known size.

    Parameters
    ----------
    sample : DataFrame
        A whole sample, drawn or declared.
    by : str or list of str
        Columns whose combinations are the cells.
    frame : DataFrame, optional
        The population to count; it needs only the `by` columns. It may be a Dask DataFrame.
    totals : mapping or Series, optional
        The size of each cell by label, in place of `frame`. Shares and percentages fix
        only the proportions, and leave the grand total an estimate.

    Returns
    -------
    DataFrame
        The sample with new weights. Standard errors account for the step.

    Examples
    --------
    >>> sample = ss.cluster_sample(schools, "district", 40, seed=1)
    >>> sample = ss.poststratify(sample, "level", frame=schools)
    >>> round(sample["_weight"].sum())
    6000
    """
    keys = checks.as_names(by, "by")
    as_for_rake = isinstance(totals, Mapping) and len(keys) == 1 and list(totals) == list(keys)
    by_margin = None if totals is None else {keys: totals[keys[0]] if as_for_rake else totals}
    return _calibrated(sample, StepRecipe("poststratify", (keys,)), frame, by_margin)


def rake(
    sample: pd.DataFrame,
    by: Name | Sequence[Keys] | None = None,
    *,
    frame: "Frame | None" = None,
    totals: Mapping[Any, ByLabel] | None = None,
    bounds: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Adjust the weights until they match several known margins at once.

    Parameters
    ----------
    sample, frame
        As in `poststratify`.
    by : list of str
        One column a margin; a tuple of columns crosses them. By default, the keys of `totals`.
    totals : mapping, optional
        For each margin, its counts or shares by label.
    bounds : (float, float), optional
        The least and the most that a weight may be multiplied by. For a sample without a
        population scale, they are relative to the average adjustment.

    Returns
    -------
    DataFrame
        The sample with new weights.

    Examples
    --------
    >>> sample = ss.simple_random_sample(schools, 300, seed=1)
    >>> sample = ss.rake(sample, ["level", "region"], frame=schools)
    >>> round(sample.query("region == 'Hills'")["_weight"].sum()) == sum(schools.region == "Hills")
    True
    """
    margins, by_margin = _margins(by, totals)
    recipe = StepRecipe("rake", margins, (), "raking", *_bounds(bounds))
    return _calibrated(sample, recipe, frame, by_margin)


def calibrate(
    sample: pd.DataFrame,
    by: Name | Sequence[Keys] | None = None,
    *,
    frame: "Frame | None" = None,
    totals: Mapping[Any, "ByLabel | float"] | None = None,
    method: str = "linear",
    bounds: tuple[float, float] | None = None,
) -> pd.DataFrame:
    """Adjust the weights to match known counts and known totals of numeric columns.

    Parameters
    ----------
    sample, frame, bounds
        As in `rake`. With a frame, the population's size is matched too.
    by : list of str
        Numeric columns are matched by their totals, and others by their counts.
    totals : mapping, optional
        For each column, one total or counts by label.
    method : {"linear", "raking", "logit"}
        The regression estimator, multiplicative adjustments, or adjustments that approach
        `bounds` smoothly.

    Returns
    -------
    DataFrame
        The sample with new weights.

    Examples
    --------
    >>> sample = ss.simple_random_sample(schools, 200, seed=1)
    >>> sample = ss.calibrate(sample, ["level", "last_score"], frame=schools)
    >>> bool(ss.mean("score", sample)["deff_empirical"].iloc[0] < 0.1)
    True
    """
    checks.check_frame(sample, "sample")
    method = checks.choice(method, "method", ("linear", "raking", "logit"))
    if method == "logit" and (bounds is None or not np.isfinite(_bounds(bounds)[1] or np.inf)):
        raise SurveyError("method='logit' needs finite bounds=, such as bounds=(0.5, 2).")
    listed_keys, by_margin = _margins(by, totals)
    numeric = [k for k in listed_keys if len(k) == 1 and is_covariate(sample, k[0], by_margin)]
    margins = tuple(keys for keys in listed_keys if keys not in numeric)
    if not margins and frame is not None:
        margins = ((),)
    covariates = tuple(name for (name,) in numeric)
    recipe = StepRecipe("calibrate", margins, covariates, method, *_bounds(bounds))
    return _calibrated(sample, recipe, frame, by_margin)


def _margins(
    by: Name | Sequence[Keys] | None, totals: Mapping[Any, Any] | None
) -> tuple[tuple[tuple[Name, ...], ...], dict[tuple[Name, ...], Any] | None]:
    if totals is not None and not isinstance(totals, Mapping):
        raise SurveyError("totals must be a dict by column, such as {'sex': {'f': 510, 'm': 490}}.")
    given = {checks.as_names(key, "totals"): value for key, value in (totals or {}).items()}
    entries = list(given) if by is None else by if isinstance(by, list | tuple) else [by]
    margins = tuple(dict.fromkeys(checks.as_names(entry, "by") for entry in entries))  # type: ignore[arg-type]
    if totals is not None and set(given) != set(margins):
        raise SurveyError(
            f"totals has the keys {listed(given)}, but by lists {listed(margins)}. Give the "
            "targets of each column in by, as in {'sex': {'f': 510, 'm': 490}}."
        )
    return margins, None if totals is None else given


def _bounds(bounds: tuple[float, float] | None) -> tuple[float | None, float | None]:
    if bounds is None:
        return None, None
    numeric = np.shape(bounds) == (2,) and np.asarray(bounds).dtype.kind in "fi"
    if not (numeric and 0 <= bounds[0] < 1 < bounds[1]):
        raise SurveyError(
            f"bounds={bounds!r} must be two factors with 0 <= low < 1 < high, such as (0.5, 2). "
            "They limit the adjustment of a weight; to limit the weight itself, use trim()."
        )
    return float(bounds[0]), float(bounds[1]) if bounds[1] < np.inf else None


def _calibrated(
    sample: pd.DataFrame,
    recipe: StepRecipe,
    frame: "Frame | None",
    totals: Mapping[tuple[Name, ...], Any] | None,
) -> pd.DataFrame:
    design = design_to_weight(sample)
    checks.one_of(frame=frame, totals=totals)
    if not (any(recipe.margins) or recipe.covariates):
        raise SurveyError("by names no column. Give the columns whose totals are known.")
    weighted = design.weights > 0
    targets = read_targets(sample, recipe.margins, recipe.covariates, frame, totals, design)
    parts = {f"cell{j}": cells.rows.codes for j, cells in enumerate(targets.cells)}
    for j, name in enumerate(recipe.covariates):
        parts[f"x{j}"] = checks.numbers(sample, name, "by", "sample").copy()
    for cells in targets.cells if not weighted.all() else ():
        if (empty := cells.rows.sum(weighted) == 0).any():
            raise SurveyError(
                f"by: every row with {listed(cells.names)} = {listed(cells.labels()[empty])} has "
                "weight 0, so nothing can stand for that cell. Merge it with a similar one."
            )

    def explain(error: Array) -> str:
        remedy = "Widen bounds=, or merge" if recipe.lower is not None else "Merge"
        return (
            f"The targets cannot be met: the worst is {targets.name(int(error.argmax()))}, off by "
            f"{error.max():.2%}. {remedy} small levels, or drop a margin."
        )

    counts = bool(targets.counts) and not targets.shares
    recipe = replace(
        recipe,
        shares=targets.shares,
        rescale=counts and not design.recipe.scaled,
        source="totals" if frame is None else "frame",
    )
    design = with_step(design, recipe, parts, explain, targets.vector)
    scaled = design.recipe.scaled or not targets.shares
    return attach(sample, replace(design, recipe=replace(design.recipe, scaled=scaled)))
