"""Adding a weighting step to a sample."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from surveysel.core.arrays import Array
from surveysel.core.errors import SurveyError, counted
from surveysel.design.columns import Design, read_design
from surveysel.design.recipe import StepRecipe
from surveysel.weighting.chain import build_step
from surveysel.weighting.solver import TOLERANCE
from surveysel.weighting.steps import Calibration, Weights


def design_to_weight(sample: pd.DataFrame) -> Design:
    """Read the design of a sample that is about to be weighted."""
    design = read_design(sample, "sample")
    design.require_whole(
        "Weighting",
        "Weight first, then use where=. If the dropped rows did not respond, keep them and use "
        "adjust_nonresponse().",
    )
    if design.scale == 1:
        return design
    rescale = StepRecipe("rescale", factor=design.scale)
    return with_step(replace(design, scale=1.0), rescale, {}, lambda _: "")


def with_step(
    design: Design,
    recipe: StepRecipe,
    parts: Mapping[str, Array],
    explain: Callable[[Array], str],
    targets: Array | None = None,
) -> Design:
    """Run a step and record it. If it misses a target, `explain` words the errors."""
    step = build_step(recipe, parts)
    if targets is not None and isinstance(step, Calibration):
        step = replace(step, targets=targets[None])
    (weights, _), error = step.forward(Weights(design.weights[None]))
    if not error.max() <= TOLERANCE:
        raise SurveyError(explain(np.nan_to_num(error[0], nan=np.inf)))
    if negative := (weights < 0).sum():
        raise SurveyError(
            f"Linear calibration makes the weight of {counted(negative, 'row')} negative. Limit "
            "the adjustments with bounds=, such as bounds=(0.2, 5), or use method='raking'."
        )
    return replace(
        design,
        recipe=replace(design.recipe, steps=(*design.recipe.steps, recipe)),
        chain=(*design.chain, weights[0]),
        steps=(*design.steps, parts),
    )
