"""Repeating a design on its frame: draw, weight and fit, many samples at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array, Batch, by_size, chunks
from surveysel.core.errors import warn
from surveysel.design.nesting import Nesting
from surveysel.efficiency.population import FramedDesign
from surveysel.estimators.statistic import Failure, Fit, Statistic
from surveysel.variance.bias_reduced import reduce_bias
from surveysel.variance.intervals import t_quantile
from surveysel.variance.linearised import Lineariser, variances, weighting_spreads
from surveysel.weighting.chain import Chain
from surveysel.weighting.steps import Weights

_ROWS_AT_ONCE = 2**15
_PROGRESS_AFTER = 2.0  # seconds


@dataclass(frozen=True)
class Inference:
    """How to put an interval on each simulated estimate."""

    member: Array  # by numbered row of the frame: its group, or -1
    groups: int
    single_unit: str
    alpha: float
    bias_reduced: bool


@dataclass(frozen=True)
class Simulation:
    """Arrays of shape (draws, terms)."""

    estimate: Array
    failure: Array
    se: Array
    ci_low: Array
    ci_high: Array

    @classmethod
    def empty(cls, reps: int, terms: int, intervals: bool) -> "Simulation":
        inferred = (np.full((reps, terms * intervals), np.nan) for _ in range(3))
        return cls(np.empty((reps, terms)), np.empty((reps, terms), np.int8), *inferred)

    def report_failures(self, design: str) -> None:
        worst = self.failure.max(-1)
        if worst.any():
            counts = np.bincount(worst)
            causes = (
                f"{counts[c]:,} with {Failure(int(c)).cause}" for c in np.flatnonzero(counts) if c
            )
            warn(
                f"{(worst > 0).sum():,} of {len(worst):,} simulated draws of {design} could not "
                f"be fitted: {', '.join(causes)}. Empirical figures describe the other draws."
            )


def run(
    framed: FramedDesign,
    statistic: Statistic,
    reps: int,
    rng: np.random.Generator,
    inference: Inference | None = None,
) -> Simulation:
    """Simulate. The statistic's rows must be in the design's order."""
    terms = len(statistic.terms)
    checks.check_size(reps * terms * 5, "This simulation", "Lower reps.")
    result = Simulation.empty(reps, terms, inference is not None)
    rows = max(framed.plan.size, 1) * max(1, terms / 8)
    budget = max(_ROWS_AT_ONCE, int(rows * framed.plan.stages[0].starts))
    for block in _with_progress(chunks(reps, rows, budget), reps):
        _run_block(framed, statistic, block, rng, inference, result)
    return result


def _with_progress(blocks: Iterator[slice], reps: int) -> Iterator[slice]:
    start = monotonic()
    for block in blocks:
        yield block
        if monotonic() - start > _PROGRESS_AFTER and block.stop < reps:
            from tqdm import tqdm

            with tqdm(
                desc="Simulating", total=reps, initial=block.stop, unit="draw", leave=False
            ) as bar:
                for rest in blocks:
                    yield rest
                    bar.update(rest.stop - rest.start)


def _run_block(
    framed: FramedDesign,
    statistic: Statistic,
    block: slice,
    rng: np.random.Generator,
    inference: Inference | None,
    result: Simulation,
) -> None:
    draws = framed.plan.draw(block.stop - block.start, rng)
    samples, rows = draws.batch.sets, draws.batch.rows
    assert rows is not None
    convenience = framed.recipe.origin == "convenience"
    weights = np.ones(len(rows)) if convenience else draws.weights * framed.scale
    intervals = None
    if inference is not None:
        intervals = _Intervals(inference, framed.as_analysed(draws), rows, statistic)
    for members, places in by_size(samples, 2 * _ROWS_AT_ONCE):
        batch = Batch(places.sets, places.select(rows))
        chain = framed.chain.take(batch.index, rng)
        trace, unweighted = chain.forward(Weights(batch.pad(places.select(weights))))
        if chain.steps:
            unweighted |= (trace[-1].values < 0).any(-1)
        fit = statistic.take(batch.index).fit(trace[-1].values)
        result.failure[block][members] = np.where(
            unweighted[:, None], Failure.WEIGHTING, fit.failure
        )
        result.estimate[block][members] = np.where(unweighted[:, None], np.nan, fit.estimate)
        if intervals is not None:
            intervals.add(members, places, fit, chain, trace)
    if intervals is not None:
        limits = np.where(result.failure[block] > 0, np.nan, intervals.limits())
        result.se[block], result.ci_low[block], result.ci_high[block] = limits


class _Intervals:
    """Collects the scores of a block of draws, which are fitted in batches of like size."""

    def __init__(
        self, inference: Inference, nesting: Nesting, rows: Array, statistic: Statistic
    ) -> None:
        self.inference, self.nesting, self.lost_df = inference, nesting, statistic.lost_df
        shape = (nesting.samples.size, len(statistic.terms))
        self.scores, self.member = np.empty((shape[1], len(rows))), inference.member[rows]
        self.weighting, self.satterthwaite = np.zeros(shape), np.zeros(shape)
        self.fits: list[tuple[Array, Fit]] = []

    def add(
        self, members: Array, places: Batch, fit: Fit, chain: Chain, trace: list[Weights]
    ) -> None:
        own = slice(None) if places.rows is None else places.rows
        influence, weights = fit.influence(), trace[-1].values
        if self.inference.bias_reduced:
            units = self.nesting.levels[0].take(places).units
            influence, self.satterthwaite[members] = reduce_bias(
                fit, influence, weights, places, units
            )
        scores, pull = chain.backward(trace, influence)
        self.scores[:, own] = places.unpad(scores)
        if pull.response or pull.outside:
            self.member[own] = np.where(places.unpad(weights) > 0, self.member[own], -1)
            fraction = places.pad(places.select(self.nesting.row_fraction()))
            self.weighting[members] = variances(weighting_spreads(pull, fraction))
        self.fits.append((members, fit))

    def limits(self) -> Array:
        """Give the standard errors and both limits."""
        inference, nesting = self.inference, self.nesting
        with np.errstate(invalid="ignore"):
            spreads = Lineariser(nesting, inference.single_unit).spreads(self.scores)
            se = np.sqrt(self.weighting + variances(spreads))
        uses = [self.member == g for g in range(inference.groups)]
        each = len(self.scores) // inference.groups
        n = np.repeat(np.transpose([nesting.samples.sum(used) for used in uses]), each, axis=1)
        df = [nesting.degrees_of_freedom(None if used.all() else used) for used in uses]
        available = np.repeat(np.transpose(df), each, axis=1)
        left = (
            np.minimum(available, self.satterthwaite)
            if inference.bias_reduced
            else available - self.lost_df
        )
        t, limits = t_quantile(left, inference.alpha), np.empty((3, *se.shape))
        for members, fit in self.fits:
            limits[:, members] = fit.limits(se[members], t[members], n[members])
        return limits
