"""The sampler: a design laid over a counted frame, from which any number of draws come."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, Batch, Grouping, Runs, Singletons, renumber
from surveysel.core.errors import SurveyError, counted, listed
from surveysel.design.nesting import Level, Nesting
from surveysel.design.recipe import StageRecipe
from surveysel.sampling import choose
from surveysel.sampling.census import Census, HeldValues, UnitValues
from surveysel.sampling.layout import Layout, layouts


@dataclass(frozen=True)
class Choice:
    """The units that one stage chose, in every stratum that the draws reached."""

    stage: "StagePlan"
    strata: Array  # the frame's strata, once for each time that one was reached
    drawn: Runs  # chosen units by reached stratum
    units: Array
    prob: Array | None  # by chosen unit, where probabilities differ within a stratum

    @property
    def expected(self) -> Array:
        """By chosen unit: how often it is drawn on average, given its parent."""
        return self.drawn.spread(self.stage.rate[self.strata]) if self.prob is None else self.prob

    def level(self, rows: Runs) -> Level:
        """Describe the choice for variance estimation."""
        recipe, population = self.stage.recipe, self.stage.layout.strata.counts[self.strata]
        level = Level(rows, self.drawn, self.drawn.counts, np.zeros(self.drawn.size), population)
        if recipe.replace:
            return level
        if recipe.method == "poisson":
            return replace(level, prob=self.expected, independent=True)
        strata: Grouping = self.drawn
        if self.prob is not None:
            # Certainty units add no variance here, so they form a stratum of their own.
            strata, _ = renumber(2 * strata.codes + (self.prob == 1), 2 * strata.size)
        elif recipe.order and self.drawn.counts[0] > 3:
            # Neighbours in a sorted list are alike: pair them up as strata.
            pairs = np.full(self.drawn.counts[0] // 2, 2)
            pairs[-1] += self.drawn.counts[0] % 2
            strata = Runs(np.tile(pairs, self.drawn.size))
        else:
            return replace(level, fraction=self.stage.rate[self.strata])
        fraction = strata.sum(self.expected) / strata.counts
        population = strata.pick(self.drawn.spread(population))
        return Level(rows, strata, strata.counts, fraction, population, self.prob)


@dataclass(frozen=True)
class StagePlan:
    """One stage, with its sample sizes and probabilities worked out for the whole frame."""

    layout: Layout
    take: Array  # by stratum: units to draw; under Poisson sampling, the expected number
    values: UnitValues | None = None  # sizes, or Poisson probabilities
    scale: Array | None = None  # by stratum: turns sizes into probabilities

    @property
    def recipe(self) -> StageRecipe:
        return self.layout.recipe

    @cached_property
    def rate(self) -> Array:
        """By stratum: the share of its units that are drawn."""
        rate: Array = self.take / self.layout.strata.counts
        return rate

    @cached_property
    def expected(self) -> Array:
        """By unit of a frame in memory: how often it is drawn on average, given its parent."""
        if self.values is None:
            return self.layout.strata.spread(self.rate)
        assert isinstance(self.values, HeldValues)
        return self.expected_from(self.values.values, self.layout.strata)

    def expected_from(self, values: Array, strata: Grouping) -> Array:
        """Turn the sizes or probabilities of some units into expected counts."""
        if self.scale is None:
            return values
        scale = strata.spread(self.scale)
        return values * scale if self.recipe.replace else choose.inclusion(values, scale)

    def choose(self, strata: Array, rng: np.random.Generator) -> Choice:
        """Draw in each of the given strata, independently."""
        line, take, prob = Runs(self.layout.strata.counts[strata]), self.take[strata], None
        if self.recipe.method == "systematic":
            places = choose.systematic(line, take, rng)
        elif self.values is None:
            if self.recipe.method == "poisson":
                take = rng.binomial(line.counts, self.rate[strata])
            method = choose.with_replacement if self.recipe.replace else choose.without_replacement
            places = method(line, take, rng)
        elif self.scale is None:
            places, prob = choose.poisson(self.values, strata, rng)
            take = np.diff(np.searchsorted(places, line.member), append=len(places))
        elif self.recipe.replace:
            places, prob = choose.proportional_with_replacement(
                self.values, strata, take, self.scale[strata], rng
            )
        else:
            places, prob = choose.proportional_to_size(
                self.values, strata, line, take, self.scale[strata], rng
            )
        drawn = Runs(take)
        units = places + drawn.spread(self.layout.strata.member[strata] - line.member)
        return Choice(self, strata, drawn, units, prob)


def plan_stage(layout: Layout, take: Array | None = None) -> StagePlan:
    """Work out a stage's probabilities; `take` overrides its allocation."""
    recipe = layout.recipe
    if recipe.method == "poisson":
        return _plan_poisson(layout)
    take = layout.take() if take is None else take
    if recipe.size is None:
        return StagePlan(layout, take)
    if recipe.cluster:
        sizes: UnitValues = HeldValues(layout.strata, layout.unit_cells.sum(layout.cell_sizes))
    else:
        sizes = layout.census.row_values(recipe.size, "size", layout.strata)
    everywhere = np.arange(len(take))
    if empty := sizes.scan(everywhere, lambda _, __, size: int((size == 0).sum()), operator.add):
        raise SurveyError(
            f"size: column {recipe.size!r} is 0 for {counted(empty, 'unit')}, which could never "
            "be drawn. Drop them from the frame, or give them a small size with .clip(lower=...)."
        )
    totals = layout.stratum_cells.sum(layout.cell_sizes)
    scale = take / totals if recipe.replace else choose.size_scales(sizes, take, totals)
    return StagePlan(layout, take, sizes, scale)


def _plan_poisson(layout: Layout) -> StagePlan:
    recipe = layout.recipe
    if recipe.prob is None:
        return StagePlan(layout, layout.strata.counts * recipe.rate)
    moments = layout.census.moments(recipe.prob, "prob")
    if not recipe.cluster:
        probs = layout.census.row_values(recipe.prob, "prob", layout.strata)
        return StagePlan(layout, moments.total, probs)
    varying = moments.squares > 1e-18 * moments.n
    if varying.any():
        raise SurveyError(
            f"prob: column {recipe.prob!r} varies within {listed(recipe.cluster)} "
            f"{listed(layout.census.cells.labels()[varying], 3)}. A cluster is kept or lost "
            "whole, so give all its rows one probability."
        )
    by_unit = moments.mean.clip(max=1)
    return StagePlan(layout, layout.strata.sum(by_unit), HeldValues(layout.strata, by_unit))


@dataclass(frozen=True)
class Draws:
    """Samples drawn at once, their rows listed one sample after another."""

    choices: tuple[Choice, ...]
    unit_rows: tuple[Runs, ...]  # for each stage, rows by chosen unit
    batch: Batch

    @cached_property
    def weights(self) -> Array:
        first, *later = (
            rows.spread(c.expected) for c, rows in zip(self.choices, self.unit_rows, strict=True)
        )
        for expected in later:
            first = first * expected
        return 1 / first

    @cached_property
    def prob(self) -> Array:
        """By row: the probability of appearing at least once."""
        prob = np.ones(self.batch.sets.length)
        for choice, rows in zip(self.choices[::-1], self.unit_rows[::-1], strict=True):
            prob = prob * rows.spread(choice.expected)
            if choice.stage.recipe.replace:
                tries = rows.spread(choice.drawn.spread(choice.drawn.counts))
                prob = 1 - (1 - prob / tries) ** tries
        return prob

    @cached_property
    def nesting(self) -> Nesting:
        levels = [c.level(rows) for c, rows in zip(self.choices, self.unit_rows, strict=True)]
        return Nesting.of(levels, self.batch.sets)


@dataclass(frozen=True)
class Plan:
    """A design, ready to draw from one frame."""

    stages: tuple[StagePlan, ...]

    @classmethod
    def of(cls, census: Census, stages: Sequence[StageRecipe], take: Array | None = None) -> "Plan":
        """Plan each stage; `take` gives the first stage's counts by stratum."""
        planned = []
        for layout in layouts(census, stages):
            planned.append(plan_stage(layout, None if layout.above else take))
        return cls(tuple(planned))

    def draw(self, reps: int, rng: np.random.Generator) -> Draws:
        choices, branches = [], []
        units = np.zeros(reps, np.intp)
        for stage in self.stages:
            reached, strata = stage.layout.parents.elements(units)
            choices.append(stage.choose(strata, rng))
            branches.append(reached)
            units = choices[-1].units
        rows: Runs = Singletons(len(units))
        if self.stages[-1].recipe.cluster:
            rows, units = self.stages[-1].layout.rows.elements(units)
        unit_rows = []
        for choice, reached in zip(choices[::-1], branches[::-1], strict=True):
            unit_rows.append(rows)
            flat = isinstance(rows, Singletons)
            by_stratum = choice.drawn.counts if flat else choice.drawn.sum(rows.counts)
            rows = Runs(reached.sum(by_stratum).astype(np.intp))
        return Draws(tuple(choices), tuple(unit_rows[::-1]), Batch(rows, units))

    def unreachable(self) -> float:
        """Give the share of the frame's rows that have probability 0."""
        stage = self.stages[0]
        if stage.recipe.prob is None or stage.values is None:
            return 0.0
        rows = stage.layout.rows

        def count(_: Array, unit: Array, prob: Array) -> int:
            return int(rows.counts[unit[prob == 0]].sum())

        return stage.values.scan(np.zeros(1, np.intp), count, operator.add) / rows.length

    @property
    def effort(self) -> int:
        """The most units that one draw looks at beyond those it takes."""
        return max((s.layout.strata.length for s in self.stages if s.values is not None), default=0)

    @cached_property
    def expected(self) -> Array:
        """By numbered row: how often it is drawn on average."""
        return np.prod([s.layout.rows.spread(s.expected) for s in self.stages], axis=0)
