"""A recipe in words."""

from collections.abc import Iterable

from surveysel.core.errors import counted
from surveysel.design.recipe import Recipe, ReplicateRecipe, StageRecipe, StepRecipe

_SOURCES = {"frame": "the frame", "totals": "given totals", "reference": "a reference sample"}
_ALLOCATIONS = {"counts": "given counts", "neyman": "Neyman allocation"}


def _names(names: Iterable[object], between: str = " x ") -> str:
    return between.join(map(str, names))


def stage_words(stage: StageRecipe, origin: str) -> str:
    words = f"clusters ({_names(stage.cluster)})" if stage.cluster else "rows"
    if isinstance(stage.n, int):
        words = f"up to {stage.n:,} {words} in each"
    if origin == "convenience":
        return f"{words} kept with unknown probabilities"
    if stage.method == "poisson":
        return f"{words} kept independently with probability {stage.prob or stage.rate}"
    if stage.method == "systematic":
        words += f" drawn systematically, in order of {_names(stage.order, ', ') or 'the frame'}"
    elif stage.size is not None:
        words += f" drawn with probability proportional to {stage.size}"
    elif origin == "drawn":
        words += " drawn at random"
    if stage.replace:
        words += " with replacement"
    if stage.strata:
        words += f", stratified by {_names(stage.strata)}"
        if origin == "drawn":
            words += f" ({_ALLOCATIONS.get(stage.allocation, f'{stage.allocation} allocation')})"
    return words


def step_words(step: StepRecipe) -> str:
    columns = _names([*(_names(keys) for keys in step.margins if keys), *step.covariates], ", ")
    if step.method == "rescale":
        return f"multiplied by {step.factor:.6g}"
    if step.method == "nonresponse":
        return f"adjusted for nonresponse{f' within {columns}' if columns else ''}"
    sides = (("at least", step.lower), ("at most", step.upper))
    bounds = " and ".join(f"{side} {value:.6g}" for side, value in sides if value is not None)
    if step.method == "trim":
        return f"trimmed to {bounds}"
    action = {
        "poststratify": f"post-stratified by {columns}",
        "rake": f"raked on {columns}",
        "calibrate": f"calibrated ({step.distance}) on {columns}",
        "propensity": f"weighted by propensities estimated from {step.formula}",
    }[step.method]
    target = "given shares" if step.shares else _SOURCES[step.source or "totals"]
    return f"{action}, to {target}{f', by factors of {bounds}' if bounds else ''}"


def replicate_words(replicates: ReplicateRecipe) -> str:
    kind = "published " * replicates.published + replicates.method
    return counted(replicates.count, f"{kind} replicate")


def one_line(recipe: Recipe) -> str:
    stages = ", then ".join(stage_words(stage, recipe.origin) for stage in recipe.stages)
    parts = [f"declared: {stages}" if recipe.origin == "declared" else stages]
    parts += map(step_words, recipe.steps)
    if recipe.replicates:
        parts.append(replicate_words(recipe.replicates))
    return "; ".join(parts)
