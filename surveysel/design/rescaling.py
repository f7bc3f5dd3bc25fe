"""Telling a rescaled or rounded ``_weight`` from an edited one."""

import numpy as np

from surveysel.core.arrays import Array
from surveysel.core.errors import SurveyError, counted

# Rounding to four significant digits moves a number by at most this share.
_DIGITS = 5e-4
# Rounding that moves the average weight by more than this share counts as an edit.
_COARSEST = 0.1


def rescaling(public: Array, stored: Array) -> float:
    """Find the constant that the user has multiplied the weights by, or refuse the edit."""
    if np.array_equal(public, stored):
        return 1.0
    slack = _half_unit(public)
    ratio = float(public.sum() / stored.sum()) if stored.any() else 1.0
    # The ratio of sums is itself blurred by the rounding.
    blur = np.minimum(slack * len(public) / max(public.sum(), 1e-300), _DIGITS * 20)
    if ratio > 0 and (np.ptp(public) > 0 or np.ptp(stored) <= _DIGITS * stored.max()):
        for scale, share in ((1.0, _DIGITS), (ratio, _DIGITS + blur)):
            gap = np.abs(public - scale * stored)
            close = (gap <= slack + share * scale * stored).all()
            if close and gap.sum() <= _COARSEST * public.sum():
                return scale
    changed = (~np.isclose(public, stored, rtol=_DIGITS)).sum()
    raise SurveyError(
        f"Column '_weight' has been edited in {counted(changed, 'row')}, beyond rescaling or "
        "rounding, so the design no longer describes it. To cap weights use trim(). To use "
        "your own, pass them to declare(), which replaces the design."
    )


def _half_unit(values: Array) -> float:
    """Give half a unit of the last decimal place that the values use."""
    for decimals in range(8):
        if np.array_equal(values, values.round(decimals)):
            return 0.5 * 10.0**-decimals
    return 0.0
