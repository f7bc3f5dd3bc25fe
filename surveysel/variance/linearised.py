"""The variance of a sum of scores, by the recursive multistage formula.

Each stage adds, for every stratum with n units drawn,

    reach * n / (n - 1) * Σ (1 - prob) * (unit total - mean unit total)²,

where `reach` is the probability of the units above it. With unequal probabilities this is
Brewer's approximation. Units drawn independently are not centred.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from surveysel.core.arrays import Array, Grouping, Runs, chunks, divide
from surveysel.design.nesting import Level, Nesting
from surveysel.weighting.steps import Pull


class Spread(NamedTuple):
    """A part of a variance: Σ coefficient * deviation², over the elements of each sample."""

    coefficients: Array  # (elements,)
    deviations: Array  # (terms, elements)
    samples: Grouping  # elements to samples

    @classmethod
    def of_one(cls, coefficients: Array, deviations: Array) -> "Spread":
        return cls(coefficients, deviations, Runs.single(len(coefficients)))

    @classmethod
    def of_batch(cls, coefficients: Array | float, deviations: Array) -> "Spread":
        """Take deviations of shape (terms, samples, elements)."""
        terms, *shape = deviations.shape
        flat = np.broadcast_to(coefficients, shape).ravel()
        return cls(flat, deviations.reshape(terms, -1), Runs(np.full(shape[0], shape[1])))


def variances(spreads: Iterable[Spread]) -> Array:
    """Add up to variances of shape (samples, terms)."""
    total: Array = np.zeros(())
    for coefficients, deviations, samples in spreads:
        squares = np.square(deviations)
        if samples.size == 1:
            total = total + squares @ coefficients[:, None]
        else:
            squares *= coefficients
            total = total + samples.sum(squares)
    return total.T


def covariance(spreads: Iterable[Spread]) -> Array:
    """Add up to the covariance matrix of one sample."""
    total: Array = np.zeros(())
    for coefficients, deviations, _ in spreads:
        for block in chunks(max(len(coefficients), 1), len(deviations)):
            total = total + (deviations[:, block] * coefficients[block]) @ deviations[:, block].T
    return total


@dataclass(frozen=True)
class _StageWeights:
    """What one stage's share of the variance needs, apart from the scores."""

    level: Level
    coefficients: Array  # by unit
    absent: Array | None  # by stratum: the coefficient of its units without rows
    strata_samples: Grouping
    unit_samples: Grouping


@dataclass(frozen=True)
class Lineariser:
    """Turns scores of shape (terms, rows) into spreads."""

    nesting: Nesting
    single_unit: str = "certainty"
    # Give only what replicates miss: the stages below the one that they resample.
    below_replicates: bool = False

    @cached_property
    def _stages(self) -> list[_StageWeights]:
        stages: list[_StageWeights] = []
        for level, reach in zip(self.nesting.levels, self.nesting.reaches, strict=True):
            if not reach.any():
                break
            if self.below_replicates:
                reach = reach * (reach < 1)
            owners = self.nesting.owners(level)
            factor = reach if level.independent else reach * divide(level.drawn, level.drawn - 1.0)
            if not stages and level.single.any() and not self.below_replicates:
                if self.single_unit == "adjust":
                    factor = factor + level.single
                elif self.single_unit == "average":
                    inflation = divide(owners.counts, owners.sum(~level.single), np.nan)
                    factor = factor * owners.spread(inflation)
            absent = None
            if not level.independent and (level.strata.counts < level.drawn).any():
                present = level.strata.counts * (1 - level.fraction)
                if level.prob is not None:
                    present = level.strata.sum(1 - level.prob)
                missing = level.strata.counts < level.drawn
                absent = factor * missing * (level.drawn * (1 - level.fraction) - present).clip(0)
            if level.prob is None:
                coefficients = level.strata.spread(factor * (1 - level.fraction))
            else:
                coefficients = level.strata.spread(factor) * (1 - level.prob)
            stages.append(
                _StageWeights(level, coefficients, absent, owners, self.nesting.unit_samples(level))
            )
        return stages

    def spreads(self, scores: Array, first_totals: Array | None = None) -> Iterator[Spread]:
        for depth, stage in enumerate(self._stages):
            level, owners = stage.level, stage.strata_samples
            known = depth == 0 and first_totals is not None
            totals = first_totals if known and first_totals is not None else level.units.sum(scores)
            if level.independent:
                yield Spread(stage.coefficients, totals, stage.unit_samples)
                continue
            sums = level.strata.sum(totals)
            centres = sums / level.drawn
            if depth == 0 and self.single_unit == "adjust":
                overall = owners.spread(owners.sum(sums) / owners.sum(level.drawn))
                centres = np.where(level.single, overall, centres)
            centre = centres if level.strata.size == 1 else level.strata.spread(centres)
            yield Spread(stage.coefficients, totals - centre, stage.unit_samples)
            if stage.absent is not None:
                yield Spread(stage.absent, centres, owners)


def weighting_spreads(pull: Pull, row_fraction: Array | float) -> Iterator[Spread]:
    """Give the variance that weighting adds, and that no resampling of the rows can see.

    Response varies even in a census, so its share that the finite-population correction
    has removed is put back. Estimated targets add their own error.
    """
    for effect, rate, _ in pull.response:
        yield Spread.of_batch(row_fraction * (1 - rate), effect)
    for errors in pull.outside:
        yield Spread.of_batch(1.0, errors)
