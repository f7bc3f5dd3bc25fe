"""What every statistic provides: an estimate, and its influence values.

A statistic holds arrays of shape (columns, batch, rows), where a batch of 1 is shared.
Given weights of shape (batch, rows), it fits each member of the batch on its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from surveysel.core.arrays import Array, Grouping

# From standard errors, t quantiles and row counts to standard errors and both limits.
Interval: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array, Array]]


class Failure(IntEnum):
    """Why there is no estimate."""

    NONE = 0
    EMPTY = 1
    SINGULAR = 2
    SEPARATION = 3
    DIVERGED = 4
    UNDEFINED = 5
    WEIGHTING = 6

    @property
    def cause(self) -> str:
        return {
            Failure.EMPTY: "no rows",
            Failure.SINGULAR: "a missing level or collinear terms",
            Failure.SEPARATION: "separation",
            Failure.DIVERGED: "no convergence",
            Failure.UNDEFINED: "a zero denominator",
            Failure.WEIGHTING: "an empty weighting cell or unreachable targets",
        }[self]


class Refit(NamedTuple):
    """How a statistic is about to be fitted again, to weights near the present ones."""

    smooth: bool = False  # a step function, such as a quantile, must give its linearisation
    slack: float = 0.0  # the error allowed, as a share of the distance from the present fit


class Linear(NamedTuple):
    """A fit seen as weighted least squares, which a mean is too."""

    x: Array  # (columns, batch or 1, rows)
    information: Array | float  # by row, per unit of weight
    basis: Array | None = None  # turns coefficients of `x` into the estimates
    # The information's first two derivatives along the linear predictor.
    curvature: Callable[[], tuple[Array | float, Array | float]] = lambda: (0.0, 0.0)


@dataclass(frozen=True)
class Fit:
    """Estimates of shape (batch, terms), NaN where `failure` says so.

    `influence` computes a new array (terms, batch, rows): the derivative of each estimate
    with respect to each row's weight. `nearby`, for a batch of one, gives the statistic
    prepared for a refit.
    """

    estimate: Array
    failure: Array
    influence: Callable[[], Array]
    nearby: Callable[[Refit], "Statistic"]
    interval: Interval | None = None
    culprits: Array | None = None  # the terms to blame for a failure
    as_regression: Callable[[], Linear] | None = None
    parts: Sequence[tuple["Fit", Array]] = ()  # fits side by side, each with a mask of its rows

    def limits(self, se: Array, t: Array, n: Array) -> tuple[Array, Array, Array]:
        if self.interval is not None:
            return self.interval(se, t, n)
        return se, self.estimate - t * se, self.estimate + t * se


class Statistic(ABC):
    """A function of weighted rows."""

    terms: list[str]
    lost_df = 0  # degrees of freedom used up, beyond the one that a mean uses
    tested = False  # whether 0 is a natural null value, so that tables show p-values
    is_total = False
    batches_well = False  # whether many weightings of the same rows share much of their work
    reduces_bias = False  # whether it is offered with bias-reduced linearisation

    @property
    def is_linear(self) -> bool:
        """Whether it is a weighted sum."""
        return self.is_total

    @property
    def needs_scale(self) -> bool:
        """Whether it depends on the weights adding up to the population's size."""
        return self.is_total

    @abstractmethod
    def take(self, index: Array | None) -> "Statistic":
        """Restrict to a matrix of rows, one line for each member of a batch."""

    @abstractmethod
    def fit(self, weights: Array) -> Fit: ...

    def equations(self, estimate: Array) -> tuple[Array, Array, Array | float]:
        """Give what a pass over part of a frame needs, for unweighted rows.

        That is each row's estimating equations, their slope, and each row's share of the slope.
        """
        raise NotImplementedError

    def summed(self, units: Grouping, weights: Array) -> "Statistic | None":
        """If weighted sums by unit are all it needs, give the statistic with a row a unit."""
        return None
