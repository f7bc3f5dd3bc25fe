"""Statistics made from other statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array, gather
from surveysel.estimators import algebra
from surveysel.estimators.regression import Regression
from surveysel.estimators.statistic import Failure, Fit, Refit, Statistic
from surveysel.estimators.sums import Ratio


@dataclass(frozen=True)
class Domains(Statistic):
    """A statistic in each of several subpopulations, side by side, on all the rows."""

    parts: Sequence[Statistic]  # one a domain, on the same rows
    member: Array  # by row: its domain, or -1

    @property
    def terms(self) -> list[str]:  # type: ignore[override]
        return self.parts[0].terms * len(self.parts)

    @property
    def lost_df(self) -> int:  # type: ignore[override]
        return self.parts[0].lost_df

    @property
    def needs_scale(self) -> bool:
        return self.parts[0].needs_scale

    @property
    def is_linear(self) -> bool:
        return self.parts[0].is_linear

    def take(self, index: Array | None) -> "Domains":
        first = self.parts[0].take(index)
        # Parts that differ only in where their search starts share the gathered rows.
        parts = [
            first if part is self.parts[0] else _like(first, part, index) for part in self.parts
        ]
        return Domains(parts, gather(self.member, index))

    def fit(self, weights: Array) -> Fit:
        what = f"Treating {len(self.parts):,} groups jointly"
        checks.check_size(len(self.terms) * weights.size, what, "Use fewer groups.", 25 * 10**7)
        masks = [self.member == g for g in range(len(self.parts))]
        fits = [part.fit(weights * mask) for part, mask in zip(self.parts, masks, strict=True)]

        def influence() -> Array:
            return np.concatenate(
                [fit.influence() * mask for fit, mask in zip(fits, masks, strict=True)]
            )

        def interval(*arrays: Array) -> tuple[Array, Array, Array]:
            split = zip(fits, *(np.hsplit(array, len(fits)) for array in arrays), strict=True)
            se, low, high = map(
                np.hstack, zip(*(fit.limits(*own) for fit, *own in split), strict=True)
            )
            return se, low, high

        return Fit(
            np.hstack([fit.estimate for fit in fits]),
            np.hstack([fit.failure for fit in fits]),
            influence,
            lambda refit: Domains([fit.nearby(refit) for fit in fits], self.member),
            interval,
            parts=list(zip(fits, masks, strict=True)),
        )


def _like(taken: Statistic, part: Statistic, index: Array | None) -> Statistic:
    if isinstance(taken, Regression) and isinstance(part, Regression):
        return replace(taken, start=part.start, slack=part.slack)
    return part.take(index)


@dataclass(frozen=True)
class Contrast(Statistic):
    """Smooth functions of another statistic's estimates, by the delta method."""

    terms: list[str]
    inner: Statistic
    function: Callable[[Array], Array]  # from (batch, inner terms) to (batch, terms)
    linear: bool = False
    tested = True

    @property
    def lost_df(self) -> int:  # type: ignore[override]
        return self.inner.lost_df

    @property
    def needs_scale(self) -> bool:
        return self.inner.needs_scale

    @property
    def is_linear(self) -> bool:
        return self.linear and self.inner.is_linear

    def take(self, index: Array | None) -> "Contrast":
        return replace(self, inner=self.inner.take(index))

    def fit(self, weights: Array) -> Fit:
        fit = self.inner.fit(weights)
        with np.errstate(all="ignore"):
            estimate = self.function(fit.estimate)
        undefined = ~np.isfinite(estimate)
        cause = fit.failure.max(-1, keepdims=True)

        def influence() -> Array:
            inner = np.nan_to_num(fit.influence(), copy=False).swapaxes(0, 1)
            return np.ascontiguousarray((self._jacobian(fit.estimate) @ inner).swapaxes(0, 1))

        return Fit(
            np.where(undefined, np.nan, estimate),
            undefined * np.where(cause > 0, cause, Failure.UNDEFINED),
            influence,
            lambda refit: replace(self, inner=fit.nearby(refit)),
        )

    def _jacobian(self, estimate: Array) -> Array:
        count = estimate.shape[1]
        if self.linear:
            return self.function(np.eye(count)).T
        steps = 1e-5 * np.where(np.abs(estimate) > 0, np.abs(estimate), 1e-3)
        with np.errstate(all="ignore"):
            slopes = [
                (self.function(estimate + steps * unit) - self.function(estimate - steps * unit))
                / (2 * steps @ unit)[:, None]
                for unit in np.eye(count)
            ]
        return np.stack(slopes, axis=-1)


@dataclass(frozen=True)
class Margins(Statistic):
    """A model's average prediction when every row is moved to each of some scenarios."""

    terms: list[str]
    model: Regression
    scenarios: Sequence[tuple[Array, Array]]  # model matrices for the terms, and offsets

    @property
    def lost_df(self) -> int:  # type: ignore[override]
        return self.model.lost_df

    def take(self, index: Array | None) -> "Margins":
        scenarios = [(gather(x, index), gather(offset, index)) for x, offset in self.scenarios]
        return Margins(self.terms, self.model.take(index), scenarios)

    def fit(self, weights: Array) -> Fit:
        fit, family = self.model.fit(weights), self.model.family
        etas = [algebra.predictor(x, fit.estimate) + offset for x, offset in self.scenarios]
        average = Ratio(self.terms, np.array([family.mean(eta) for eta in etas])).fit(weights)

        def influence() -> Array:
            shares = weights / weights.sum(-1, keepdims=True)
            values, through_model = average.influence(), fit.influence()
            for own, eta, (x, _) in zip(values, etas, self.scenarios, strict=True):
                own += algebra.predictor(
                    through_model, algebra.moments(x, shares * family.slope(eta))
                )
            return values

        def nearby(refit: Refit) -> Statistic:
            return replace(self, model=fit.nearby(refit))  # type: ignore[arg-type]

        failure = np.broadcast_to(fit.failure[:, :1], average.estimate.shape)
        return Fit(average.estimate, failure, influence, nearby)
