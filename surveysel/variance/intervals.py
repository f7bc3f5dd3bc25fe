"""Student's t, for intervals and tests."""

import numpy as np
import scipy

from surveysel.core.arrays import Array


def t_quantile(df: Array, alpha: float) -> Array:
    """Give the two-sided critical value; NaN where no degrees of freedom are left."""
    distinct, inverse = np.unique(df, return_inverse=True)
    quantiles = scipy.special.stdtrit(np.where(distinct > 0, distinct, np.nan), 1 - alpha / 2)
    return np.asarray(quantiles)[inverse].reshape(df.shape)


def p_value(estimate: Array, se: Array, df: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(
            2
            * scipy.special.stdtr(
                np.where(df > 0, df, np.nan), -np.abs(estimate / np.where(se > 0, se, np.nan))
            )
        )
