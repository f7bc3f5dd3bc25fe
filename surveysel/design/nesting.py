"""How a sample's rows nest in units and strata: all that the variance formula needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, Batch, Grouping, Runs, Singletons, renumber


@dataclass(frozen=True)
class Level:
    """One stage of a sample. Strata of later stages lie within a unit of the stage above."""

    units: Grouping  # rows to units
    strata: Grouping  # units to strata
    drawn: Array  # by stratum: units drawn, including any whose rows were filtered out
    fraction: Array  # by stratum: the mean inclusion probability, 0 if with replacement
    population: Array | None = None  # by stratum: units to draw from
    prob: Array | None = None  # by unit: inclusion probabilities, where they differ
    independent: bool = False  # units were chosen one by one, so their number is random

    @cached_property
    def row_strata(self) -> Grouping:
        """Rows to strata."""
        if isinstance(self.units, Singletons):
            return self.strata
        return Grouping(self.units.spread(self.strata.codes), self.strata.size)

    @cached_property
    def unit_prob(self) -> Array:
        return self.strata.spread(self.fraction) if self.prob is None else self.prob

    @cached_property
    def single(self) -> Array:
        """By stratum: one unit was drawn from several, so there is no spread to measure."""
        lone: Array = (self.drawn == 1) & (self.fraction < 1) & (not self.independent)
        return lone

    def by_stratum(self, by_row: Array) -> Array:
        """Reduce a value that is constant within strata."""
        member = self.strata.member
        return by_row[member if isinstance(self.units, Singletons) else self.units.member[member]]

    def take(self, batch: Batch) -> "Level":
        """Restrict to each set of rows in a batch; sets share no units or strata."""
        if batch.rows is None:
            return self
        units: Grouping
        if isinstance(self.units, Singletons):
            units, old_units, owners = Singletons(len(batch.rows)), batch.rows, batch.sets.codes
        else:
            units, old_units, owners = _split(self.units, batch.rows, batch.sets.codes)
        strata, old_strata, _ = _split(self.strata, old_units, owners)
        return replace(
            self,
            units=units,
            strata=strata,
            drawn=self.drawn[old_strata],
            fraction=self.fraction[old_strata],
            population=None if self.population is None else self.population[old_strata],
            prob=None if self.prob is None else self.prob[old_units],
        )


def _split(
    groups: Grouping, elements: Array | None, owners: Array
) -> tuple[Grouping, Array, Array]:
    """Group elements by owner and old group; give each new group's old group and owner."""
    codes = owners * groups.size
    codes += groups.codes[elements]
    split, present = renumber(codes, (int(owners.max(initial=0)) + 1) * groups.size)
    owner, old = np.divmod(present, groups.size)
    return split, old, owner


@dataclass(frozen=True)
class Nesting:
    """The stages of one sample, or of several listed one after another."""

    levels: tuple[Level, ...]
    samples: Runs  # rows to samples

    @classmethod
    def of(cls, levels: Sequence[Level], samples: Runs) -> "Nesting":
        """Nest the stages of whole samples.

        Where a stage took one unit of several, its variance cannot be estimated. The unit above
        then counts as drawn with replacement, which covers both stages. So does that unit's
        whole stratum, if the stage has no variance to estimate anywhere in it.
        """
        levels = list(levels)
        for depth in range(len(levels) - 1, 0, -1):
            level, above = levels[depth], levels[depth - 1]
            if level.single.any():
                parents = Grouping(level.by_stratum(above.units.codes), above.units.size)
                lone = parents.sum(level.single) > 0
                measurable = parents.sum((level.drawn > 1) & (level.fraction < 1))
                blind = (above.strata.sum(lone) > 0) & (above.strata.sum(measurable) == 0)
                prob = above.unit_prob * ~(lone | above.strata.spread(blind))
                fraction = above.strata.sum(prob) / above.drawn
                uniform = above.prob is None and not (lone & ~above.strata.spread(blind)).any()
                if uniform:
                    fraction = above.fraction * ~blind
                levels[depth - 1] = replace(
                    above, fraction=fraction, prob=None if uniform else prob
                )
        return cls(tuple(levels), samples)

    def take(self, batch: Batch) -> "Nesting":
        """Treat each set of rows of one sample as a subpopulation."""
        if batch.rows is None:
            return self
        return Nesting(tuple(level.take(batch) for level in self.levels), batch.sets)

    def with_replacement(self) -> "Nesting":
        """Drop the finite-population corrections, and with them the later stages."""
        first = self.levels[0]
        first = replace(first, fraction=np.zeros(first.strata.size), prob=None)
        return Nesting((first,), self.samples)

    def as_unknown(self) -> "Nesting":
        """Forget the population and the probabilities, as in a convenience sample."""
        first = self.with_replacement().levels[0]
        return Nesting((replace(first, population=None, independent=False),), self.samples)

    def reordered(self, order: Array) -> "Nesting":
        """Put the rows of one sample in another order."""
        levels = []
        for level in self.levels:
            if not isinstance(level.units, Singletons):
                units = Grouping(level.units.codes[order], level.units.size)
                levels.append(replace(level, units=units))
                continue
            strata = level.strata
            if strata.size > 1:
                strata = Grouping(strata.codes[order], strata.size)
            prob = None if level.prob is None else level.prob[order]
            levels.append(replace(level, strata=strata, prob=prob))
        return Nesting(tuple(levels), self.samples)

    def owners(self, level: Level) -> Grouping:
        """Strata to samples."""
        if self.samples.size == level.strata.size:
            return Singletons(self.samples.size)
        if self.samples.size == 1:
            return Runs.single(level.strata.size)
        return Grouping(level.by_stratum(self.samples.codes), self.samples.size)

    def unit_samples(self, level: Level) -> Runs:
        """Units to samples; they are numbered sample by sample."""
        if isinstance(level.units, Singletons):
            return self.samples
        return Runs(self.owners(level).sum(level.strata.counts).astype(np.intp))

    @cached_property
    def reaches(self) -> list[Array]:
        """For each stage, by stratum: the probability of the unit that holds it."""
        reaches = [np.ones(self.levels[0].strata.size)]
        for above, level in zip(self.levels, self.levels[1:], strict=False):
            by_unit = above.strata.spread(reaches[-1]) * above.unit_prob
            reaches.append(by_unit[level.by_stratum(above.units.codes)])
        return reaches

    def row_fraction(self) -> Array:
        """By row: the share of its own variance that finite-population corrections remove."""
        last = self.levels[-1]
        return last.units.spread(last.strata.spread(self.reaches[-1]) * last.unit_prob)

    def degrees_of_freedom(self, used: Array | None = None) -> Array:
        """By sample: first-stage units minus strata, counting those with rows in use.

        Where all of those were certain, the next stage that was sampled counts instead.
        """
        df = np.zeros(self.samples.size)
        settled = np.zeros(self.samples.size, bool)
        for level in self.levels:
            units = (
                level.strata.counts if used is None else level.strata.sum(level.units.sum(used) > 0)
            )
            by_sample = self.owners(level).sum
            sampled = by_sample((units > 0) & (level.fraction < 1)) > 0
            own = by_sample(np.maximum(units - 1.0, 0))
            df = own if level is self.levels[0] else np.where(sampled & ~settled, own, df)
            settled |= sampled
            if settled.all():
                break
        return df
