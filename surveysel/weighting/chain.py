"""A sample's weighting steps, as one operation that can be redone and differentiated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surveysel.core.arrays import Array, Grouping, renumber
from surveysel.design.columns import Design
from surveysel.design.recipe import StepRecipe
from surveysel.weighting.auxiliary import Auxiliary, Margin
from surveysel.weighting.solver import TOLERANCE
from surveysel.weighting.steps import Calibration, Nonresponse, Pull, Rescale, Step, Trim, Weights


@dataclass(frozen=True)
class Chain:
    steps: Sequence[Step] = ()

    @classmethod
    def of(cls, design: Design) -> "Chain":
        """Rebuild the steps of a sample. The totals that its weights meet are their targets."""
        steps = []
        for recipe, parts, weights in zip(
            design.recipe.steps, design.steps, design.chain[1:], strict=True
        ):
            step = build_step(recipe, parts)
            if isinstance(step, Calibration) and recipe.method != "nonresponse":
                met = step.auxiliary.totals(step.collapse(weights[None]))
                step = replace(step, targets=met / weights.sum() if recipe.shares else met)
            steps.append(step)
        return cls(steps)

    def take(self, index: Array | None, rng: np.random.Generator | None = None) -> "Chain":
        return Chain([step.take(index, rng) for step in self.steps])

    def forward(self, weights: Weights) -> tuple[list[Weights], Array]:
        """Give the weights before and after each step, and which of the batch failed."""
        trace, failed = [weights], np.zeros(len(weights.values), bool)
        for step in self.steps:
            weights, error = step.forward(weights)
            missed = ~(error.max(-1) <= TOLERANCE)
            if missed.any():
                weights = Weights(np.where(missed[:, None], 0, weights.values), weights.copies)
            trace.append(weights)
            failed |= missed
        return trace, failed

    def backward(self, trace: Sequence[Weights], influence: Array) -> tuple[Array, Pull]:
        """Give scores: values whose sum over the sample varies as the estimate does.

        The influence values may be overwritten.
        """
        pull = Pull(influence)
        for k in reversed(range(len(self.steps))):
            self.steps[k].backward(trace[k], trace[k + 1], pull)
        scores = pull.values
        scores *= trace[0].values
        if isinstance(pull.direct, np.ndarray):
            scores += pull.direct
        return scores, pull


def stored_trace(design: Design) -> list[Weights]:
    return [Weights(weights[None]) for weights in design.chain]


def build_step(recipe: StepRecipe, parts: Mapping[str, Array], sizes: Sequence[int] = ()) -> Step:
    """Make a step, still without targets, from its columns and the sizes of its margins."""
    if recipe.method == "rescale":
        return Rescale(recipe.factor)
    if recipe.method == "trim":
        return Trim(recipe.lower or 0.0, np.inf if recipe.upper is None else recipe.upper)
    cells = [parts[f"cell{j}"].astype(np.intp, copy=False) for j in range(len(recipe.margins))]
    sizes = sizes or [int(codes.max()) + 1 for codes in cells]
    length, count = len(next(iter(parts.values()))), len(recipe.covariates)
    covariates = np.array([parts[f"x{j}"] for j in range(count)], float).reshape(count, 1, length)
    auxiliary = Auxiliary(
        [Margin(c[None], s) for c, s in zip(cells, sizes, strict=True)], covariates
    )
    patterns = None
    if not count:
        alike = _alike(cells, sizes)
        patterns, auxiliary = (
            Margin(alike.codes[None], alike.size),
            auxiliary.take(alike.member[None]),
        )
    if recipe.method == "nonresponse":
        responded = parts["responded"][None].astype(float)
        return Nonresponse(recipe, auxiliary, np.empty(0), patterns, responded=responded)
    noise = None
    if "noise0" in parts:
        noise = np.array([parts[f"noise{j}"] for j in range(count)], float).T
        noise = noise[noise.any(axis=1)]
    return Calibration(recipe, auxiliary, np.empty(0), patterns, noise)


def _alike(cells: Sequence[Array], sizes: Sequence[int]) -> Grouping:
    """Group the rows that agree in every margin."""
    joint, bound = cells[0], sizes[0]
    for codes, size in zip(cells[1:], sizes[1:], strict=True):
        if bound * size > 4 * len(codes):
            groups, _ = renumber(joint, bound)
            joint, bound = groups.codes, groups.size
        joint, bound = joint * size + codes, bound * size
    return renumber(joint, bound)[0]
