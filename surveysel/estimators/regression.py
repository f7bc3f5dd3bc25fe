"""Weighted generalised linear models, fitted a batch at a time by Fisher scoring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from surveysel.core.arrays import Array, chunks, gather
from surveysel.estimators import algebra
from surveysel.estimators.family import Family
from surveysel.estimators.statistic import Failure, Fit, Linear, Statistic

_MOST_STEPS = 100
_TOLERANCE = 1e-9  # on the linear predictor, relative to its size
# Under separation a coefficient's information vanishes; this is how far it may fall.
_VANISHED = 1e12
_SETTLED = 0.05


@dataclass(frozen=True)
class Regression(Statistic):
    terms: list[str]
    x: Array
    y: Array
    offset: Array | None
    family: Family
    basis: Array | None = None  # turns coefficients of `x` into those of `terms`
    average: float = 0.0  # of the response
    size: float = 1.0  # of the linear predictor
    start: Array | None = None
    slack: float = 0.0
    tested = True
    batches_well = True
    reduces_bias = True

    @classmethod
    def of(
        cls,
        terms: list[str],
        matrix: Array,
        y: Array,
        offset: Array | None,
        family: Family,
        basis: Array | None,
    ) -> "Regression":
        """Set up a model, whose matrix has a line a term and is already in the basis."""
        shifted = None if offset is None else offset[None]
        model = cls(terms, matrix[:, None], y[None], shifted, family, basis)
        if family.model is None:
            return replace(model, size=float(np.abs(y[:: 1 + len(y) // 1000]).mean()))
        average = float(y.mean())
        eta = family.start(y[:: 1 + len(y) // 1000], average)
        return replace(model, average=average, size=float(np.sqrt(np.mean(eta**2))) or 1.0)

    @property
    def lost_df(self) -> int:  # type: ignore[override]
        return len(self.terms) - 1

    def take(self, index: Array | None) -> "Regression":
        offset = None if self.offset is None else gather(self.offset, index)
        return replace(self, x=gather(self.x, index), y=gather(self.y, index), offset=offset)

    def fit(self, weights: Array) -> Fit:
        with np.errstate(all="ignore"):
            if self.family.model is None:
                score, information, _ = self._sums(None, weights)
                inverse, inflation = algebra.invert(information)
                beta, culprits = _times(inverse, score), algebra.singular(inflation)
                failure: Array = np.asarray(culprits.any(-1) * Failure.SINGULAR)
            else:
                inverse, (beta, failure, culprits) = None, self._search(weights)
        failed = failure > 0
        if failed.any():
            failure = np.where(weights.any(-1), failure, Failure.EMPTY)
            beta = np.where(failed[:, None], np.nan, beta)
        return Fit(
            beta if self.basis is None else beta @ self.basis.T,
            np.broadcast_to(failure[:, None], beta.shape),
            lambda: self.influence(beta, weights, inverse),
            lambda refit: replace(self, start=beta[0], slack=refit.slack),
            culprits=culprits,
            as_regression=lambda: self._as_regression(beta),
        )

    def predictor(self, beta: Array, block: slice = slice(None)) -> Array:
        eta = algebra.predictor(self.x[..., block], beta)
        return eta if self.offset is None else np.asarray(eta + self.offset[:, block])

    def scoring(
        self, beta: Array | None, block: slice = slice(None)
    ) -> tuple[Array, Array | float]:
        """Give each row's score and information; with no `beta`, for the first step."""
        y, offset = self.y[:, block], None if self.offset is None else self.offset[:, block]
        if beta is not None:
            return self.family.scoring(self.predictor(beta, block), y)
        if self.family.model is None:
            return y if offset is None else y - offset, 1.0
        eta = self.family.start(y, self.average)
        score, information = self.family.scoring(eta, y)
        return score + information * (eta if offset is None else eta - offset), information

    def equations(self, estimate: Array) -> tuple[Array, Array, Array | float]:
        score, information = self.scoring(estimate[None])
        slope = algebra.gram(self.x, np.broadcast_to(information, score.shape))[0]
        return self.x[:, 0] * score, slope, np.ravel(information)

    def _as_regression(self, beta: Array) -> Linear:
        if self.family.model is None:
            return Linear(self.x, 1.0, self.basis)
        eta = self.predictor(beta)

        def information(shift: float) -> Array:
            with np.errstate(all="ignore"):
                return np.nan_to_num(self.family.scoring(eta + shift, self.y)[1])

        here = information(0)

        def curvature() -> tuple[Array, Array]:
            step = 1e-4 * self.size
            below, above = information(-step), information(step)
            return (above - below) / (2 * step), (above - 2 * here + below) / step**2

        return Linear(self.x, here, self.basis, curvature)

    def _blocks(self, weights: Array) -> Iterator[slice]:
        width, (batch, rows) = len(self.x), weights.shape
        cost = max(batch, width) * 2 if self.x.shape[1] == 1 else batch * width
        return chunks(rows, min(cost, 2**9))

    def _sums(self, beta: Array | None, weights: Array) -> tuple[Array, Array, Array]:
        """Add up the score, the information matrix and the information, in cached blocks."""
        batch, width = len(weights), len(self.x)
        sums = np.zeros((batch, width)), np.zeros((batch, width, width)), np.zeros(batch)
        for block in self._blocks(weights):
            x, w = self.x[..., block], weights[:, block]
            score, information = (part * w for part in self.scoring(beta, block))
            total = information.sum(-1)
            if not np.isfinite(total).all():
                score[w == 0] = information[w == 0] = 0
                total = information.sum(-1)
            parts = algebra.moments(x, score), algebra.gram(x, information), total
            for running, part in zip(sums, parts, strict=True):
                running += part
        return sums

    def _score(self, beta: Array, weights: Array) -> Array:
        total = np.zeros(beta.shape)
        for block in self._blocks(weights):
            score = self.scoring(beta, block)[0]
            score *= weights[:, block]
            total += algebra.moments(self.x[..., block], score)
        return total

    def _members(self, members: Array) -> "Regression":
        if self.x.shape[1] == 1:
            return self
        offset = None if self.offset is None else self.offset[members]
        return replace(self, x=self.x[:, members], y=self.y[members], offset=offset)

    def _search(self, weights: Array) -> tuple[Array, Array, Array]:
        """Iterate each member of the batch until it converges or fails."""
        start = None if self.start is None else self.start[None]
        score, first, total = self._sums(start, weights)
        inverse, inflation = algebra.invert(np.nan_to_num(first))
        culprits = algebra.singular(inflation)
        failure = np.where(culprits.any(-1), Failure.SINGULAR, Failure.DIVERGED)
        first_variance, step = self._variances(inverse), _times(inverse, score)
        beta = step.copy() if start is None else start + step
        metric = first / (total * self.size**2)[:, None, None]
        last = np.sqrt(np.einsum("bj,bjk,bk->b", step, metric, step)) * (start is not None)
        tolerance = np.fmax(_TOLERANCE, self.slack * last)
        model, active, going = self, np.arange(len(weights)), failure == Failure.DIVERGED
        information, settled = first, (last > 0) & (last < _SETTLED)
        for turn in range(_MOST_STEPS):
            if not going.all():
                model, weights, active = model._members(going), weights[going], active[going]
                information, settled = information[going], settled[going]
            if not len(active):
                break
            # Near the solution the information barely moves, and it is the costly part.
            if not (
                settled.all() and np.isfinite(score := model._score(beta[active], weights)).all()
            ):
                score, information, _ = model._sums(beta[active], weights)
            valid = np.asarray(np.isfinite(score).all(-1) & np.isfinite(information).all((1, 2)))
            if turn == 0 and start is None and not valid.all():
                step[active] -= model._flat_fit(weights)
            inverse, inflation = algebra.invert(
                np.where(valid[:, None, None], information, first[active])
            )
            # After a step into impossible means, go half of it back.
            step[active] = np.where(valid[:, None], _times(inverse, score), step[active] / 2)
            beta[active] += np.where(valid[:, None], step[active], -step[active])
            lost = self._variances(inverse) / first_variance[active]
            change = np.sqrt(np.einsum("bj,bjk,bk->b", step[active], metric[active], step[active]))
            # Steps shrink at least geometrically, so their ratio bounds the next one.
            done = valid & (change * np.fmin(1, change / last[active]) < tolerance[active])
            vanished = (lost > _VANISHED).any(-1) | algebra.singular(inflation).any(-1)
            settled = valid & (change < _SETTLED * np.minimum(1, 2 * last[active]))
            culprits[active], last[active] = lost > np.sqrt(_VANISHED), change * valid
            failure[active[done]] = Failure.NONE
            if self.family.name in ("binomial", "poisson"):
                failure[active[vanished]] = Failure.SEPARATION
            going = ~(done | vanished)
        return beta, failure, culprits

    def _flat_fit(self, weights: Array) -> Array:
        """Fit the same mean to every row: a safe place to retreat to."""
        eta = self.family.start(np.array([self.average]), self.average)
        inverse, _ = algebra.invert(algebra.gram(self.x, weights))
        target = eta if self.offset is None else eta - self.offset
        return _times(inverse, algebra.moments(self.x, weights * target))

    def _variances(self, inverse: Array) -> Array:
        mapped = inverse if self.basis is None else self.basis @ inverse @ self.basis.T
        variances: Array = np.einsum("bjj->bj", mapped)
        return variances

    def influence(self, beta: Array, weights: Array, inverse: Array | None = None) -> Array:
        """Compute the influence values at any coefficients of `x`."""
        with np.errstate(all="ignore"):
            if inverse is None:
                inverse, _ = algebra.invert(np.nan_to_num(self._sums(beta, weights)[1]))
            bread = inverse if self.basis is None else self.basis @ inverse
            values = np.empty((len(self.x), *weights.shape))
            for block in self._blocks(weights):
                score, _ = self.scoring(beta, block)
                if self.family.model is None:  # a perfect fit leaves only rounding error
                    score[np.abs(score) < 1e-12 * self.size] = 0
                else:
                    score[~np.isfinite(score) & (weights[:, block] == 0)] = 0
                scaled = (self.x[..., block] * score).swapaxes(0, 1)
                np.matmul(bread, scaled, out=values[..., block].swapaxes(0, 1))
        return values


def _times(matrices: Array, vectors: Array) -> Array:
    products: Array = np.einsum("bjk,bk->bj", matrices, vectors)
    return products
