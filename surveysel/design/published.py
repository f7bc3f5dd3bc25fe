"""Replicate weights that a survey's publisher supplies."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError, counted
from surveysel.design.recipe import ReplicateRecipe

_METHODS = ("jackknife", "bootstrap", "brr", "fay", "sdr", "successive-difference")


def read_published(
    data: pd.DataFrame,
    weight: Name | None,
    weights: Array,
    replicates: Keys | None,
    method: str | None,
    scale: float | Sequence[float] | None,
    rho: float | None,
) -> tuple[ReplicateRecipe | None, dict[str, "pd.Series[float]"]]:
    """Check published replicate weights, and work out their scale and degrees of freedom."""
    if replicates is None:
        if any(option is not None for option in (method, scale, rho)):
            raise SurveyError("method=, scale= and rho= describe replicates=, which is not given.")
        return None, {}
    names = checks.as_names(replicates, "replicates")
    if isinstance(replicates, str):
        names = tuple(name for name in data.columns if re.fullmatch(replicates, str(name)))
    names = tuple(name for name in names if name != weight)
    if len(names) < 2:
        raise SurveyError(
            f"replicates={replicates!r} gives {counted(len(names), 'column')}. List them all, or "
            r"give a regular expression for their whole names, such as r'PWGTP\d+'."
        )
    columns = [checks.numbers(data, name, "replicates") for name in names]
    # Some thousands of rows settle most questions about so large a matrix.
    step = 1 + len(data) // (4096 + 8 * len(names))
    matrix, weights = np.array([values[::step] for values in columns]), weights[::step]
    _check_full_weights(matrix, weights)
    if method is None and scale is None:
        raise SurveyError(
            "Say how the replicates were made: method= 'jackknife', 'bootstrap', 'brr', 'fay' or "
            "'sdr', or the publisher's scale=."
        )
    method = "other" if method is None else checks.choice(method, "method", _METHODS)
    if rho is not None and method != "fay":
        raise SurveyError(f"rho= is Fay's coefficient, but method={method!r}. Use method='fay'.")
    recipe = ReplicateRecipe(
        method,
        len(names),
        _usual_scale(method, matrix, weights, rho) if scale is None else _scale(scale, len(names)),
        published=True,
        df=(len(names) if _rank(matrix) == len(names) else _rank(np.array(columns))) - 1,
    )
    return recipe, {f"_rep_{r}": data[name] for r, name in enumerate(names, 1)}


def _rank(matrix: Array) -> int:
    return int(np.linalg.matrix_rank(matrix @ matrix.T, rtol=1e-11, hermitian=True))


def _check_full_weights(matrix: Array, weights: Array) -> None:
    ratio = matrix.mean() / weights.mean()
    if not 0.5 < ratio < 2:
        raise SurveyError(
            f"replicates: the columns average {matrix.mean():.4g} and the weights "
            f"{weights.mean():.4g}. Pass the full-sample weight as weight=; if the columns are "
            "factors, multiply them by it first."
        )


def _usual_scale(method: str, matrix: Array, weights: Array, rho: float | None) -> float:
    count = len(matrix)
    if method == "fay":
        if rho is None:
            raise SurveyError("method='fay' needs the publisher's rho=, such as 0.3 or 0.5.")
        return 1 / (count * (1 - checks.number_between(rho, "rho", 0, 1)) ** 2)
    if method == "jackknife":
        # A stratified jackknife leaves the other strata alone, and has another scale.
        kept = matrix[0] > 0
        if np.isclose(matrix[0][kept], weights[kept], rtol=1e-6).mean() > 0.3:
            raise SurveyError(
                "These jackknife replicates leave many weights unchanged, so they are "
                "stratified. Give the publisher's multipliers as scale=: (n - 1) / n for a "
                "replicate whose stratum has n units, or 1 for paired (JK2) replicates."
            )
        return (count - 1) / count
    return {"bootstrap": 1 / (count - 1), "brr": 1 / count}.get(method, 4 / count)


def _scale(scale: float | Sequence[float], count: int) -> float | tuple[float, ...]:
    if np.ndim(scale) == 0:
        return checks.number_between(scale, "scale", 0)
    factors = tuple(
        checks.number_between(value, "scale", 0) for value in np.asarray(scale).tolist()
    )
    if len(factors) != count:
        raise SurveyError(
            f"scale has {len(factors)} numbers for {count} replicates. Give one each."
        )
    return factors
