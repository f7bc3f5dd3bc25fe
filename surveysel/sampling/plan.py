"""The sampler: a design laid over a counted frame, from which any number of draws come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array, Batch, Grouping, Runs, Singletons, renumber
from surveysel.core.checks import Name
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

    def level(self, rows: Runs, one_below: bool) -> Level:
        """Describe the choice for variance estimation.

        If the next stage takes one unit of each, even a certain unit counts as drawn at random.
        """
        recipe, population = self.stage.recipe, self.stage.layout.strata.counts[self.strata]
        level = Level(rows, self.drawn, self.drawn.counts, np.zeros(self.drawn.size), population)
        if recipe.replace:
            return level
        if recipe.method == "poisson":
            return replace(level, prob=self.expected, independent=True)
        strata: Grouping = self.drawn
        if self.prob is not None:
            # Certainty units add no variance here, so they form a stratum of their own.
            strata, _ = renumber(
                2 * strata.codes + ((self.prob == 1) & (not one_below)), 2 * strata.size
            )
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
    summary: choose.Summary | None = None  # of those values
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

    @cached_property
    def takes_one(self) -> bool:
        """Whether the stage samples, but never takes two units, so its variance is unknown."""
        return bool(self.take.max() == 1 and self.rate.min() < 1)

    @cached_property
    def _running_total(self) -> Array:
        return np.cumsum(self.expected)

    @property
    def starts(self) -> int:
        """How many simulated draws by size may share one shuffle of a large first stage.

        Each is a true draw of the design. With this few, they are so nearly independent that
        the Monte Carlo variance of a result grows by at most a twentieth.
        """
        if self.scale is None or self.layout.above:
            return 1
        return max(1, int(1 / (20 * self.rate.max())))

    def choose(self, strata: Array, rng: np.random.Generator) -> Choice:
        """Draw in each of the given strata, independently."""
        line, take, prob = Runs(self.layout.strata.counts[strata]), self.take[strata], None
        first = self.layout.strata.member[strata]
        if self.recipe.method == "systematic":
            places = choose.systematic(line, take, rng)
        elif self.values is None:
            if self.recipe.method == "poisson":
                take = rng.binomial(line.counts, self.rate[strata])
            method = choose.with_replacement if self.recipe.replace else choose.without_replacement
            places = method(line, take, rng)
        elif self.scale is None:
            assert self.summary is not None
            places, prob = choose.poisson(self.values, self.summary.largest, line, rng)
            take = np.diff(np.searchsorted(places, line.member), append=len(places))
        elif self.recipe.replace:
            places = choose.proportional_with_replacement(
                self._running_total, first, line, take, rng
            )
        else:
            return self._choose_by_size(strata, rng)
        drawn = Runs(take)
        units = places + drawn.spread(first - line.member)
        if self.scale is not None:
            prob = self.expected[units]
        return Choice(self, strata, drawn, units, prob)

    def _choose_by_size(self, strata: Array, rng: np.random.Generator) -> Choice:
        assert self.values is not None and self.scale is not None
        shuffled, starts = strata, 1
        if self.starts > 1:
            reps = len(strata) // len(self.take)
            shuffled, starts = (
                strata[: -(-reps // self.starts) * len(self.take)],
                min(reps, self.starts),
            )
        line, take = Runs(self.layout.strata.counts[shuffled]), self.take[shuffled]
        places, prob = choose.proportional_to_size(
            self.values, shuffled, line, take, self.scale[shuffled], rng, starts
        )
        units = places + Runs(take).spread(self.layout.strata.member[shuffled] - line.member)
        drawn = Runs(self.take[strata])
        return Choice(
            self, strata, drawn, units.ravel()[: drawn.length], prob.ravel()[: drawn.length]
        )


def plan_stage(layout: Layout, take: Array | None = None) -> StagePlan:
    """Work out a stage's probabilities; `take` overrides its allocation."""
    recipe = layout.recipe
    if recipe.rate is not None:
        return StagePlan(layout, layout.strata.counts * recipe.rate)
    if recipe.prob is not None:
        probs = _probabilities(layout, recipe.prob)
        summary = choose.Summary.of(probs, 1)
        return StagePlan(layout, summary.totals, probs, summary)
    take = layout.take() if take is None else take
    if recipe.size is None:
        return StagePlan(layout, take)
    if recipe.cluster:
        sizes: UnitValues = HeldValues(layout.strata, layout.unit_cells.sum(layout.cell_sizes))
    else:
        sizes = layout.census.row_values(recipe.size, "size", layout.strata)
    if (layout.above or recipe.replace) and not isinstance(sizes, HeldValues):
        raise SurveyError(
            "Drawing rows by size with replacement, or within clusters, needs the size column in "
            "memory. Draw them without replacement in the first stage, or pass frame.compute()."
        )
    summary = choose.Summary.of(sizes, len(take))
    if summary.zeros:
        raise SurveyError(
            f"size: column {recipe.size!r} is 0 for {counted(summary.zeros, 'unit')}, which could "
            "never be drawn. Drop them from the frame, or give them a small size with "
            ".clip(lower=...)."
        )
    scale = take / summary.totals if recipe.replace else choose.size_scales(sizes, take, summary)
    return StagePlan(layout, take, sizes, summary, scale)


def _probabilities(layout: Layout, name: Name) -> UnitValues:
    if not layout.recipe.cluster:
        return layout.census.row_values(name, "prob", layout.strata)
    moments = layout.census.moments(name, "prob")
    varying = moments.squares > 1e-18 * moments.n
    if varying.any():
        raise SurveyError(
            f"prob: column {name!r} varies within {listed(layout.recipe.cluster)} "
            f"{listed(layout.census.cells.labels()[varying], 3)}. A cluster is kept or lost "
            "whole, so give all its rows one probability."
        )
    return HeldValues(layout.strata, moments.largest)


@dataclass(frozen=True)
class Draws:
    """Samples drawn at once, their rows listed one sample after another."""

    choices: tuple[Choice, ...]
    unit_rows: tuple[Runs, ...]  # for each stage, rows by chosen unit
    batch: Batch

    @cached_property
    def weights(self) -> Array:
        return 1 / self._expected

    @cached_property
    def _expected(self) -> Array:
        first, *later = (
            rows.spread(c.expected) for c, rows in zip(self.choices, self.unit_rows, strict=True)
        )
        for expected in later:
            first = first * expected
        return first

    @cached_property
    def prob(self) -> Array:
        """By row: the probability of appearing at least once."""
        if not any(choice.stage.recipe.replace for choice in self.choices):
            return self._expected
        prob = np.ones(self.batch.sets.length)
        for choice, rows in zip(self.choices[::-1], self.unit_rows[::-1], strict=True):
            prob = prob * rows.spread(choice.expected)
            if choice.stage.recipe.replace:
                tries = rows.spread(choice.drawn.spread(choice.drawn.counts))
                prob = 1 - (1 - prob / tries) ** tries
        return prob

    @cached_property
    def nesting(self) -> Nesting:
        below = [*(choice.stage.takes_one for choice in self.choices[1:]), False]
        levels = list(map(Choice.level, self.choices, self.unit_rows, below))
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

    @cached_property
    def size(self) -> float:
        """The expected number of rows in a sample."""
        reach = np.ones(1)
        for stage in self.stages:
            reach = stage.layout.parents.spread(reach)
            if not stage.recipe.cluster:
                return float(reach @ stage.take)
            reach = stage.layout.strata.spread(reach) * stage.expected
        return float(reach @ self.stages[-1].layout.rows.counts)

    def unreachable(self) -> float:
        """Give the share of the frame's rows that have probability 0."""
        stage = self.stages[0]
        if stage.summary is None or not stage.summary.zeros:
            return 0.0
        rows = stage.layout.rows
        lost = (
            rows.counts[stage.expected == 0].sum() if stage.recipe.cluster else stage.summary.zeros
        )
        return float(lost / rows.length)

    @cached_property
    def expected(self) -> Array:
        """By numbered row: how often it is drawn on average."""
        return np.asarray(np.prod([s.layout.rows.spread(s.expected) for s in self.stages], 0))
