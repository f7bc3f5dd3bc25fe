"""A design's predicted and simulated performance, on its own and against a baseline."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surveysel.core.arrays import Array, divide
from surveysel.core.errors import FitError, listed, warn
from surveysel.efficiency.population import FramedDesign
from surveysel.efficiency.prediction import Prediction, predict
from surveysel.efficiency.simulation import Inference, Simulation, run
from surveysel.estimators.statistic import Failure, Refit, Statistic

# A prediction and its simulation disagree when they are this many Monte Carlo standard
# errors apart, and one is more than this many times the other.
_STANDARD_ERRORS, _FACTOR = 3.0, 1.25


@dataclass(frozen=True)
class Performance:
    """How a design's estimates behave, by term."""

    predicted: Prediction
    simulation: Simulation | None
    mean: Array
    variance: Array
    error: Array  # the relative Monte Carlo standard error of `variance`

    @classmethod
    def of(
        cls,
        framed: FramedDesign,
        statistic: Statistic,
        reps: int,
        rng: np.random.Generator,
        name: str,
        inference: Inference | None = None,
    ) -> "Performance":
        """Predict, and simulate unless `reps` is 0. The rows must be in the design's order."""
        predicted = predict(framed, statistic)
        if not reps:
            unknown = np.full(len(statistic.terms), np.nan)
            return cls(predicted, None, unknown, unknown, unknown)
        simulation = run(framed, statistic, reps, rng, inference)
        simulation.report_failures(name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a term that no draw could fit
            mean = np.nanmean(simulation.estimate, axis=0)
            squares = (simulation.estimate - mean) ** 2
            fitted = (simulation.failure == 0).sum(0)
            variance = np.nansum(squares, axis=0) / np.where(fitted > 1, fitted - 1, np.nan)
            variance = np.where(variance < (1e-13 * mean) ** 2, 0, variance)  # only rounding
            error = divide(np.nanstd(squares, axis=0), variance * np.sqrt(fitted))
        return cls(predicted, simulation, mean, variance, error)

    @classmethod
    def of_baseline(
        cls, framed: FramedDesign, statistic: Statistic, reps: int, rng: np.random.Generator
    ) -> "Performance":
        """Do the same for a simple random sample of the design's expected size."""
        population = len(framed.plan.expected)
        size = min(framed.size, population)
        n = max(round(size), 1)
        own = cls.of(framed.simple_random(n), statistic, reps, rng, "the simple random baseline")
        # An expected size need not be a whole number.
        factor = 1.0 if n == population else (population / size - 1) / (population / n - 1)
        predicted = own.predicted._replace(variance=own.predicted.variance * factor)
        return cls(predicted, own.simulation, own.mean, own.variance * factor, own.error)

    def ratios(
        self, baseline: "Performance", terms: Sequence[object], name: str
    ) -> dict[str, Array]:
        """Give variance ratios, and say so where prediction and simulation disagree."""
        predicted = divide(self.predicted.variance, baseline.predicted.variance, np.nan)
        empirical = divide(self.variance, baseline.variance, np.nan)
        error = np.hypot(self.error, baseline.error) * (self is not baseline)
        with np.errstate(all="ignore"):
            gap = np.abs(np.log(predicted / empirical))
        apart = (gap > np.maximum(_STANDARD_ERRORS * error, np.log(_FACTOR))) & (
            np.maximum(predicted, empirical) > 1e-9
        )
        if apart.any():
            k = int(np.where(apart, gap, 0).argmax())
            warn(
                f"For {listed(term for term, off in zip(terms, apart, strict=True) if off)} under "
                f"{name}, the predicted and simulated variance ratios differ by more than Monte "
                f"Carlo error ({predicted[k]:.3g} and {empirical[k]:.3g}). Trust the simulated "
                "one: the formula expands the estimate around its average, which fails when a "
                "sample has few units for its cells, terms or outliers."
            )
        return {
            "var_ratio_predicted": predicted,
            "var_ratio_empirical": empirical,
            "var_ratio_mcse": empirical * error,
        }


def population_values(statistic: Statistic, length: int) -> tuple[Array, Statistic]:
    """Fit the whole frame; also give the statistic, set to start from that fit."""
    fit = statistic.fit(np.ones((1, length)))
    if fit.failure.all():
        raise FitError(f"The frame itself cannot be fitted: {Failure(fit.failure.max()).cause}.")
    return fit.estimate[0], statistic if fit.failure.any() else fit.nearby(Refit())
