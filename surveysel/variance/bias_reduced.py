"""Bias-reduced linearisation with Satterthwaite degrees of freedom (Bell and McCaffrey, 2002).

A unit pulls the fit towards itself, which shrinks its residuals. In coordinates where the
information matrix is the identity, let H be one first-stage unit's share of it. Multiplying
that unit's scores by (I - H)^(-1/2) undoes the shrinkage.
"""

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array, Batch, Grouping, divide
from surveysel.core.errors import SurveyError
from surveysel.estimators import algebra
from surveysel.estimators.statistic import Fit


def reduce_bias(
    fit: Fit, influence: Array, weights: Array, batch: Batch, units: Grouping
) -> tuple[Array, Array]:
    """Give adjusted influence values, and degrees of freedom of shape (batch, terms).

    `units` groups the batch's listed rows, and numbers the units sample by sample.
    """
    if fit.parts:
        each = zip(fit.parts, np.split(influence, len(fit.parts)), strict=True)
        reduced = [
            reduce_bias(part, own, weights * inside, batch, units) for (part, inside), own in each
        ]
        return np.concatenate([values for values, _ in reduced]), np.hstack(
            [df for _, df in reduced]
        )
    if fit.as_regression is None:
        raise SurveyError(
            "variance='bias-reduced' serves means, proportions and regressions. For this "
            "statistic, use replicate(sample, 'jackknife')."
        )
    x, information, basis, _ = fit.as_regression()
    width = len(x)
    remedy = "With so many units the default standard error is as good."
    checks.check_size(units.size * width**2, "variance='bias-reduced'", remedy, 5 * 10**7)
    working = np.nan_to_num(weights * information)
    root = algebra.whitening(algebra.gram(x, working))
    white = batch.unpad((root @ x.swapaxes(0, 1)).swapaxes(0, 1))
    samples = Grouping(units.pick(batch.sets.codes), batch.sets.size)

    def by_unit(row_weights: Array) -> Array:
        sums = [units.sum(white * (column * batch.unpad(row_weights))) for column in white]
        return np.moveaxis(np.array(sums), -1, 0)

    share = by_unit(working)
    stretch = algebra.inverse_root(np.eye(width) - share, 1e-10)
    to_terms = root.mT if basis is None else basis @ root.mT
    df = _satterthwaite(
        share, by_unit(working * weights), stretch @ to_terms.mT[samples.codes], samples
    )
    listed = batch.unpad(influence)
    if width == 1:  # each mean is its own regression on a constant
        return batch.pad(listed * units.spread(stretch[:, 0, 0])), np.repeat(df, len(listed), 1)
    adjust = to_terms[samples.codes] @ stretch @ np.linalg.pinv(to_terms, rtol=0)[samples.codes]
    lines = [(units.spread(adjust[:, j].T) * listed).sum(0) for j in range(width)]
    return batch.pad(np.array(lines)), df


def _satterthwaite(share: Array, noise: Array, loadings: Array, samples: Grouping) -> Array:
    """Match a chi-square to Σ (unit's term)², were the rows independent and alike in variance.

    With a = a unit's loading, b = share a and d = noise a, the terms of units c and e have
    the covariance [c = e] a'd - d_c'b_e - b_c'd_e + b_c' (Σ noise) b_e: diagonal plus low rank.
    """

    def total(values: Array) -> Array:
        return np.moveaxis(samples.sum(np.moveaxis(values, 0, -1)), -1, 0)

    df = []
    all_noise = total(noise)[samples.codes]
    for a in np.moveaxis(loadings, -1, 0)[..., None]:
        b, d = share @ a, noise @ a
        own = (a * d).sum((1, 2))
        left, right = np.concatenate([b, d], 1), np.concatenate([all_noise @ b - d, -b], 1)
        diagonal = (left * right).sum((1, 2))
        cross = total(left @ right.mT)
        squares = total(own**2 + 2 * own * diagonal) + (cross * cross.mT).sum((1, 2))
        df.append(divide(total(own + diagonal) ** 2, squares))
    return np.transpose(df)
