"""Design effects from a sample: the textbook model, and the simple-random baseline."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, Batch, Singletons, divide, dot
from surveysel.design.nesting import Nesting


@dataclass(frozen=True)
class EffectModel:
    """The weights, strata and clusters of a batch of subpopulations.

    Values come as (terms, batch, rows), and results go as (terms, batch).
    """

    nesting: Nesting
    batch: Batch
    weights: Array  # (batch, rows)

    @cached_property
    def total(self) -> Array:
        total: Array = self.weights.sum(-1)
        return total

    @cached_property
    def kish(self) -> Array:
        kish: Array = self.batch.sets.counts * dot(self.weights, self.weights) / self.total**2
        return kish

    @cached_property
    def _unit_weights(self) -> Array:
        return self.nesting.levels[0].units.sum(self.batch.unpad(self.weights))

    @cached_property
    def _unit_squares(self) -> Array:
        return self.nesting.levels[0].units.sum(self.batch.unpad(self.weights) ** 2)

    @cached_property
    def _stratum_weights(self) -> Array:
        return self.nesting.levels[0].strata.sum(self._unit_weights)

    @cached_property
    def _corrections(self) -> tuple[Array, Array]:
        """n / (n - 1) by stratum, and by row."""
        level = self.nesting.levels[0]
        flat = isinstance(level.units, Singletons)
        rows = level.strata.counts if flat else level.strata.sum(level.units.counts)
        by_stratum = divide(rows, rows - 1.0)
        return by_stratum, self.batch.pad(level.units.spread(level.strata.spread(by_stratum)))

    @cached_property
    def _clustering(self) -> tuple[Array, Array, Array, Array]:
        """The effective cluster size, and the expected sums of squares per unit of variance."""
        level, unit, stratum = self.nesting.levels[0], self._unit_weights, self._stratum_weights
        by_sample = self.nesting.owners(level).sum
        squared = self._unit_squares
        unit_squared = level.strata.sum(unit**2)
        own = by_sample(level.strata.sum(squared / unit))
        return (
            by_sample(unit_squared) / dot(self.weights, self.weights),
            self.total - own,  # noise, within clusters
            own - by_sample(level.strata.sum(squared) / stratum),  # noise, between clusters
            self.total - by_sample(unit_squared / stratum),  # cluster effects
        )

    def balance(self, icc: Array) -> dict[str, Array]:
        """Measure how unequally the first-stage units weigh, given how alike their rows are.

        Gives the number of equal units that they are worth, the variance estimate's degrees of
        freedom (Satterthwaite's), and the share of the variance that it is expected to see.
        """
        level = self.nesting.levels[0]
        by_sample, squared = self.nesting.unit_samples(level), self._unit_weights**2
        everything, varying = by_sample.sum(squared), squared
        if level.units.size < level.units.length:
            alike = by_sample.spread(icc)
            varying = alike * squared + (1 - alike) * self._unit_squares
        varying = varying * (1 - level.unit_prob)
        second, third = by_sample.sum(varying), by_sample.sum(varying * self._unit_weights)
        units = by_sample.counts * 1.0
        seen = 1 - 2 * divide(third, second) / self.total + everything / self.total**2
        return {
            "units": units,
            "effective_units": np.where(second > 0, self.total**2 / everything, np.inf),
            "effective_df": divide(second**2, by_sample.sum(varying**2), np.inf),
            "variance_seen": seen * divide(units, units - 1),
        }

    def squares(self, values: Array) -> Array:
        """Give the weighted sum of squares about the mean."""
        weighted = values * self.weights
        return _centred(dot(weighted, values), weighted.sum(-1) ** 2 / self.total)

    def srs_variance(self, squares: Array, fraction: Array) -> Array:
        """Give the variance that a simple random sample of as many rows would have."""
        return divide(squares * self.total * (1 - fraction), self.batch.sets.counts - 1.0, np.nan)

    def factors(self, values: Array, weighted: Array, unit_totals: Array) -> dict[str, Array]:
        """Give the effects of strata and clusters, from weighted values and their unit totals."""
        level = self.nesting.levels[0]
        by_sample, n = self.nesting.owners(level).sum, self.batch.sets.counts
        sums = level.strata.sum(unit_totals)
        by_stratum = sums**2 / self._stratum_weights
        if level.strata.size == len(n):
            raw = dot(weighted, values)
            squares, strata = _centred(raw, by_sample(by_stratum)), np.ones(raw.shape)
        else:
            products, (correction, by_row) = weighted * values, self._corrections
            raw = products.sum(-1)
            squares = _centred(raw, by_sample(sums) ** 2 / self.total)
            within = dot(products, by_row) - by_sample(by_stratum * correction)
            strata = divide(within.clip(0) * (n - 1), squares * n, np.nan)
        icc, clusters = np.full(raw.shape, np.nan), np.ones(raw.shape)
        if level.units.size < level.units.length:
            size, noise_within, noise_between, signal = self._clustering
            by_unit = by_sample(level.strata.sum(unit_totals**2 / self._unit_weights))
            # The analysis-of-variance estimator, with weights.
            noise = divide((raw - by_unit).clip(0), _positive(noise_within, self.total), np.nan)
            between = by_unit - by_sample(by_stratum) - noise * noise_between
            shared = divide(between, _positive(signal, self.total), np.nan)
            least = divide(-0.99, (size - 1).clip(0), -1).clip(-1)
            icc = divide(shared, (shared + noise) * (squares > 0), np.nan).clip(least, 1)
            clusters = 1 + (size - 1) * np.nan_to_num(icc)
        return {"squares": squares, "deff_strata": strata, "deff_clusters": clusters, "icc": icc}


def _centred(raw: Array, mean_part: Array) -> Array:
    return _positive(raw - mean_part, raw)


def _positive(difference: Array, scale: Array) -> Array:
    """Set a difference that is only rounding error to 0."""
    return np.where(difference > 1e-13 * scale, difference, 0)
