"""Rebuilding a sample's weighting steps on the rows of its frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping, divide
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, listed
from surveysel.core.labels import cells_of, positions_in
from surveysel.design.recipe import StepRecipe
from surveysel.efficiency.matching import NOT_ITS_FRAME
from surveysel.estimators.covariates import Covariates
from surveysel.weighting.chain import build_step
from surveysel.weighting.steps import Calibration, Step


def on_frame(
    step: Step,
    parts: Mapping[str, Array],
    weights: Array,
    sample: pd.DataFrame,
    frame: pd.DataFrame,
) -> Step:
    """Rebuild a weighting step on the frame's rows, with the same targets."""
    if not isinstance(step, Calibration):
        return step
    recipe, built, sizes = step.recipe, {}, []
    for j, keys in enumerate(recipe.margins):
        built[f"cell{j}"], size = _cells(recipe, keys, parts[f"cell{j}"], sample, frame)
        sizes.append(size)
    if recipe.formula is None:
        columns = [checks.numbers(frame, name, "by", "frame") for name in recipe.covariates]
    else:
        columns = list(Covariates(recipe.formula, sample, None).on(frame, "frame"))
    built |= {f"x{j}": values for j, values in enumerate(columns)}
    if recipe.method == "nonresponse":
        classes, answering = Grouping(parts["cell0"], sizes[0]), weights * parts["responded"]
        overall = answering.sum() / weights.sum()
        built["responded"] = divide(classes.sum(answering), classes.sum(weights), overall)[
            built["cell0"]
        ]
    rebuilt = build_step(recipe, built, sizes)
    assert isinstance(rebuilt, Calibration)
    # A reference sample estimates the frame's totals anew in each draw.
    targets = step.targets if step.noise is None else np.sum(columns, axis=1)[None]
    return replace(rebuilt, targets=targets, noise=step.noise)


def _cells(
    recipe: StepRecipe,
    keys: tuple[Name, ...],
    stored: Array,
    sample: pd.DataFrame,
    frame: pd.DataFrame,
) -> tuple[Array, int]:
    """Give the frame's rows the sample's codes of a margin's cells; also count the cells."""
    if not keys:
        return np.zeros(len(frame), np.intp), 1
    own, theirs = (
        cells_of(t, dict.fromkeys(keys, "by"), n) for t, n in ((sample, "sample"), (frame, "frame"))
    )
    codes, size = own.rows.pick(stored).astype(np.intp), int(stored.max()) + 1
    if own.rows.size != size or (own.rows.spread(codes) != stored).any():
        raise SurveyError(
            f"Column {listed(keys)} was edited after the sample was weighted by it. Restore it."
        )
    found = positions_in(own.labels(), theirs.labels())
    codes, new = codes[found], found < 0
    if new.any() and recipe.method != "nonresponse":
        raise SurveyError(
            f"{NOT_ITS_FRAME} the weighting has no target for {listed(keys)} = "
            f"{listed(theirs.labels()[new])}."
        )
    codes[new] = size + np.arange(new.sum())
    return theirs.rows.spread(codes), size + int(new.sum())
