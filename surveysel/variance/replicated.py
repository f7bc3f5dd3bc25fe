"""Variance from replicate weights, centred on the full-sample estimate."""

from collections.abc import Iterator, Sequence

import numpy as np

from surveysel.core.arrays import Array, renumber
from surveysel.core.errors import FitError, warn
from surveysel.design.columns import Design
from surveysel.estimators.statistic import Failure, Fit, Refit, Statistic
from surveysel.variance.linearised import Spread
from surveysel.weighting.replicates import Resampling, replicates_of


def replicate_spreads(design: Design, fits: Sequence[tuple[Fit, Array | None]]) -> list[Spread]:
    """Refit in every replicate. Each fit is a batch of one, on its rows of the sample."""
    assert design.recipe.replicates is not None
    # Beside a bootstrap's Monte Carlo error of some percent, a thousandth is nothing.
    random = (
        design.recipe.replicates.method == "bootstrap" and not design.recipe.replicates.published
    )
    statistics = [(fit.nearby(Refit(smooth=True, slack=1e-3 * random)), rows) for fit, rows in fits]
    scales, refits = [np.empty(0)], []
    for scale, weights in _refits(design, statistics):
        scales.append(scale)
        refits.append([(refit.estimate, refit.failure) for refit in weights])
    scale = np.concatenate(scales)
    spreads, worst, causes = [], 0, set()
    for g, (fit, _) in enumerate(fits):
        nothing = fit.estimate[:0]
        deviations = np.concatenate([nothing, *(chunk[g][0] for chunk in refits)]) - fit.estimate
        failure = np.concatenate([nothing, *(chunk[g][1] for chunk in refits)])
        lost = (failure > 0) & (fit.failure == 0)
        if lost.any():
            causes |= {Failure(int(code)).cause for code in np.unique(failure[lost])}
            worst = max(worst, int(lost.sum(0).max()))
            # As in R, the replicates that remain stand for all of them.
            with np.errstate(all="ignore"):
                deviations = np.where(lost, 0, deviations) / np.sqrt(1 - lost.mean(0))
        spreads.append(Spread.of_one(scale, deviations.T))
    if worst:
        message = (
            f"{worst:,} of {len(scale):,} replicates gave no estimate ({', '.join(sorted(causes))})"
        )
        if len(fits) == 1 and worst > len(scale) / 2:
            raise FitError(f"{message}. Simplify the model, or use the sample without replicates.")
        warn(f"{message}. The standard error rests on the others, and may be far too small.")
    return spreads


def _refits(
    design: Design, statistics: Sequence[tuple[Statistic, Array | None]]
) -> Iterator[tuple[Array, Iterator[Fit]]]:
    recipe = design.recipe.replicates
    assert recipe is not None
    sets = replicates_of(design, 2**24 if statistics[0][0].batches_well else 2**19)
    if not (recipe.published or design.steps):
        # A replicate scales whole units, so sums by unit serve in place of the rows.
        resampling, summed = Resampling(design), []
        for statistic, rows in statistics:
            select = slice(None) if rows is None else rows
            units, present = renumber(resampling.units.codes[select], resampling.units.size)
            if (small := statistic.summed(units, design.weights[select])) is None:
                break
            summed.append((small, None if units.size == resampling.units.size else present))
        else:
            statistics, sets = summed, resampling.factors(0, 2**19)
    for scale, weights in sets:
        yield (
            scale,
            (s.fit(weights if rows is None else weights.take(rows, 1)) for s, rows in statistics),
        )
