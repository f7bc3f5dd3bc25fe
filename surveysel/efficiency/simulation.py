"""Repeating a design on its frame: draw, weight and fit, many samples at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array, Batch, by_size, chunks
from surveysel.core.errors import warn
from surveysel.efficiency.population import FramedDesign
from surveysel.estimators.statistic import Failure, Fit, Statistic
from surveysel.variance.intervals import t_quantile
from surveysel.variance.linearised import Lineariser, variances, weighting_spreads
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
            causes = (f"{counts[c]:,} with {Failure(c).cause}" for c in np.flatnonzero(counts) if c)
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
    rows = max(framed.plan.expected.sum(), framed.plan.effort / 8) * max(1, terms / 8)
    for block in _with_progress(chunks(reps, rows, _ROWS_AT_ONCE), reps):
        _run_block(framed, statistic, np.arange(block.start, block.stop), rng, inference, result)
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
    reps: Array,
    rng: np.random.Generator,
    inference: Inference | None,
    result: Simulation,
) -> None:
    draws = framed.plan.draw(len(reps), rng)
    samples, rows = draws.batch.sets, draws.batch.rows
    assert rows is not None
    convenience = framed.recipe.origin == "convenience"
    weights = np.ones(len(rows)) if convenience else draws.weights * framed.scale
    fits: list[tuple[Array, Fit]] = []
    if inference:
        nesting = framed.as_analysed(draws)
        scores = np.empty((len(statistic.terms), len(rows)))
        variance = np.zeros((len(reps), len(scores)))
        responding = np.ones(len(rows), bool)
    equal = np.ptp(samples.counts) == 0
    for members, places in (
        [(reps - reps[0], Batch(samples))] if equal else by_size(samples, 2 * _ROWS_AT_ONCE)
    ):
        batch = Batch(places.sets, places.select(rows))
        chain = framed.chain.take(batch.index, rng)
        trace, unweighted = chain.forward(Weights(batch.pad(places.select(weights))))
        if chain.steps:
            unweighted |= (trace[-1].values < 0).any(-1)
        fit = statistic.take(batch.index).fit(trace[-1].values)
        result.failure[reps[members]] = np.where(
            unweighted[:, None], Failure.WEIGHTING, fit.failure
        )
        result.estimate[reps[members]] = np.where(unweighted[:, None], np.nan, fit.estimate)
        if inference:
            fits.append((members, fit))
            own, pull = chain.backward(trace, fit.influence())
            if places.rows is None:
                scores = batch.unpad(own)
            else:
                scores[:, places.rows] = batch.unpad(own)
            if pull.response or pull.outside:
                responding[slice(None) if places.rows is None else places.rows] = (
                    batch.unpad(trace[-1].values) > 0
                )
                fraction = batch.pad(places.select(nesting.row_fraction()))
                variance[members] = variances(weighting_spreads(pull, fraction))
    if not inference:
        return
    with np.errstate(invalid="ignore"):
        se = np.sqrt(
            variance + variances(Lineariser(nesting, inference.single_unit).spreads(scores))
        )
    member = np.where(responding, inference.member[rows], -1)
    uses = [member == g for g in range(inference.groups)]
    df = [nesting.degrees_of_freedom(None if used.all() else used) for used in uses]
    each = len(scores) // inference.groups
    t = np.repeat(t_quantile(np.transpose(df) - statistic.lost_df, inference.alpha), each, axis=1)
    n = np.repeat(samples.sum(np.array(uses)).T, each, axis=1)
    for members, fit in fits:
        limits = np.where(
            result.failure[reps[members]] > 0,
            np.nan,
            fit.limits(se[members], t[members], n[members]),
        )
        result.se[reps[members]], result.ci_low[reps[members]], result.ci_high[reps[members]] = (
            limits
        )
