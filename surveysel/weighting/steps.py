"""Weighting steps. Each maps weights forward, and carries influence values back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from surveysel.core.arrays import Array, divide, dot, gather
from surveysel.design.recipe import StepRecipe
from surveysel.weighting.auxiliary import Auxiliary, Margin
from surveysel.weighting.solver import TOLERANCE, Distance, solve


class Weights(NamedTuple):
    """Weights of shape (batch, rows), and how many copies of each row they stand for.

    A sample holds one copy of each row. A replicate holds more or fewer, and the frame
    holds each row's expected number.
    """

    values: Array
    copies: Array | float = 1.0


@dataclass
class Pull:
    """Influence values on their way back through the steps, of shape (terms, batch, rows)."""

    values: Array  # the derivative of the estimate with respect to each current weight
    direct: Array | float = 0.0  # the part of a row's effect that bypasses earlier steps
    # For each response phase: its effect by row, the response rate, and the rows' copies.
    response: list[tuple[Array, Array, Array | float]] = field(default_factory=list)
    outside: list[Array] = field(default_factory=list)  # the errors of estimated targets


class Step(ABC):
    def take(self, index: Array | None, rng: np.random.Generator | None = None) -> "Step":
        """Restrict to a batch of rows; with `rng`, also draw whatever is random in the step."""
        return self

    @abstractmethod
    def forward(self, weights: Weights) -> tuple[Weights, Array]:
        """Give the new weights, and the relative error left in each target."""

    @abstractmethod
    def backward(self, before: Weights, after: Weights, pull: Pull) -> None: ...


@dataclass(frozen=True)
class Calibration(Step):
    """Post-stratification, raking, calibration and propensity weighting."""

    recipe: StepRecipe
    auxiliary: Auxiliary
    targets: Array  # (batch or 1, columns); per unit of weight, if they are shares
    # Rows that agree in every margin are solved as one; `auxiliary` then lists the patterns.
    patterns: Margin | None = None
    noise: Array | None = None  # N, where N'N is the covariance of estimated targets

    def take(self, index: Array | None, rng: np.random.Generator | None = None) -> "Calibration":
        step = self
        if rng is not None and index is not None and self.noise is not None:
            errors = rng.standard_normal((len(index), len(self.noise))) @ self.noise
            step = replace(self, targets=self.targets + errors)
        if self.patterns is None:
            return replace(step, auxiliary=self.auxiliary.take(index))
        patterns = self.patterns.take(index)
        if patterns.size > patterns.codes.shape[1]:
            return replace(step, auxiliary=self.auxiliary.take(patterns.codes), patterns=None)
        return replace(step, patterns=patterns)

    def collapse(self, values: Array) -> Array:
        return values if self.patterns is None else self.patterns.sum(values)

    def expand(self, values: Array) -> Array:
        return values if self.patterns is None else self.patterns.spread(values)

    def forward(self, weights: Weights) -> tuple[Weights, Array]:
        values, targets = weights.values, self.targets
        if self.recipe.shares:
            targets = targets * values.sum(-1, keepdims=True)
        elif self.recipe.rescale:
            population = targets[:, self.auxiliary.slices[0]].sum(-1, keepdims=True)
            values = values * divide(population, values.sum(-1, keepdims=True))
        values, error = self._solve(values, targets)
        return Weights(values, weights.copies), error

    def _solve(self, values: Array, targets: Array) -> tuple[Array, Array]:
        distance = Distance(self.recipe.distance, self.recipe.lower, self.recipe.upper)
        g, error = solve(self.auxiliary, self.collapse(values), targets, distance)
        return values * self.expand(g), error

    def _regress(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Regress on the calibration columns; give the coefficients and the fitted values."""
        totals = self.auxiliary.totals(self.collapse(values * weights))
        slopes = self.auxiliary.solver(self.collapse(weights))(totals)
        return slopes, self.expand(self.auxiliary.combine(slopes))

    def regression_weights(self, before: Weights, after: Weights) -> Array:
        # A propensity weight is 1 + odds, and only the odds respond to the fit.
        odds: Array = after.values - before.values
        return odds if self.recipe.distance == "propensity" else before.values

    def backward(self, before: Weights, after: Weights, pull: Pull) -> None:
        slopes, fitted = self._regress(pull.values, self.regression_weights(before, after))
        pull.values = (pull.values - fitted) * divide(after.values, before.values)
        if self.recipe.shares:  # the grand total is still an estimate
            pull.values += divide(dot(fitted, after.values), before.values.sum(-1))[..., None]
        if self.noise is not None:
            pull.outside.append(slopes @ self.noise.T)


@dataclass(frozen=True)
class Nonresponse(Calibration):
    """Calibrates the respondents to the whole sample's estimate of each class's size."""

    responded: Array = field(kw_only=True)  # 0 or 1; on a frame, the probability

    def take(self, index: Array | None, rng: np.random.Generator | None = None) -> "Calibration":
        responded = gather(self.responded, index)
        if rng is not None:
            responded = rng.random(responded.shape) < responded
        return replace(super().take(index), responded=responded)  # type: ignore[call-arg]

    def forward(self, weights: Weights) -> tuple[Weights, Array]:
        targets = self.auxiliary.totals(self.collapse(weights.values))
        values, error = self._solve(weights.values * self.responded, targets)
        return Weights(values, weights.copies * self.responded), error

    def regression_weights(self, before: Weights, after: Weights) -> Array:
        answering: Array = before.values * self.responded
        return answering

    def backward(self, before: Weights, after: Weights, pull: Pull) -> None:
        answering = self.regression_weights(before, after)
        _, fitted = self._regress(pull.values, answering)
        residual = (pull.values - fitted) * after.values
        pull.response.append(
            (residual + pull.direct, divide(answering, after.values), after.copies)
        )
        pull.values = fitted + divide(residual, before.values)


@dataclass(frozen=True)
class Trim(Step):
    """Clips weights, and adds one amount to all the others so that the total is kept."""

    lower: float
    upper: float

    def forward(self, weights: Weights) -> tuple[Weights, Array]:
        copies = weights.copies * (weights.values != 0)
        each, total = divide(weights.values, copies), weights.values.sum(-1)
        reach = np.abs(each).max(-1) + self.lower + np.where(self.upper < np.inf, self.upper, 0)
        low, high, shift = -reach, reach, np.zeros(len(each))
        for _ in range(100):  # Newton's method, kept inside a shrinking bracket
            moved = each + shift[:, None]
            trimmed = moved.clip(self.lower, self.upper)
            gap = total - dot(copies, trimmed)
            if (np.abs(gap) <= 1e-13 * np.abs(total)).all():
                break
            low, high = np.where(gap >= 0, shift, low), np.where(gap <= 0, shift, high)
            shift = shift + divide(gap, dot(copies, trimmed == moved), np.nan)
            shift = np.where((low <= shift) & (shift <= high), shift, (low + high) / 2)
        return Weights(copies * trimmed, weights.copies), np.abs(divide(gap, total))[:, None]

    def backward(self, before: Weights, after: Weights, pull: Pull) -> None:
        copies = before.copies * (before.values != 0)
        each = divide(after.values, copies)
        free = (each > self.lower * (1 + TOLERANCE)) & (each < self.upper * (1 - TOLERANCE))
        # Weight cut from a row goes to the free rows, and so acts through their mean.
        mean = divide(dot(pull.values, copies * free), (copies * free).sum(-1))[..., None]
        pull.direct = pull.direct + (pull.values - mean) * (after.values - before.values * free)
        pull.values = np.where(free, pull.values, mean)


@dataclass(frozen=True)
class Rescale(Step):
    """Records that the user multiplied the weights by a constant before a later step."""

    factor: float

    def forward(self, weights: Weights) -> tuple[Weights, Array]:
        exact = np.zeros((len(weights.values), 1))
        return Weights(weights.values * self.factor, weights.copies), exact

    def backward(self, before: Weights, after: Weights, pull: Pull) -> None:
        pull.values = pull.values * self.factor
