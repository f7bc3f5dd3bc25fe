"""Finding a sample's rows in a frame, by their values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, counted, show
from surveysel.core.labels import positions_in
from surveysel.estimators.variables import Variable

NOT_ITS_FRAME = "frame= must be the frame that the sample was drawn from, but"
# Numbers this close are the same number, saved with fewer digits.
_ROUNDING = 1e-5


def match_rows(
    sample: pd.DataFrame,
    frame: pd.DataFrame,
    design_columns: Sequence[Name],
    columns: Sequence[Name],
    responded: Array,
) -> Array:
    """Give each row of the sample a row of the frame that is alike in the design's columns.

    The responding rows must also occur in the frame with their values of `columns`.
    """
    everything = np.arange(len(sample)), np.zeros(len(sample), np.intp)
    state = (*everything, np.arange(len(frame)), np.zeros(len(frame), np.intp))
    for name in dict.fromkeys(design_columns):
        state = _narrow(sample, frame, name, *state)
    rows, own, candidates, theirs = state
    twin = np.empty(own.max() + 1, np.intp)
    twin[theirs] = candidates
    state = (rows[responded], own[responded], candidates, theirs)
    for name in columns:
        if name not in design_columns:
            state = _narrow(sample, frame, name, *state)
    twins: Array = twin[own]
    return twins


def _narrow(
    sample: pd.DataFrame,
    frame: pd.DataFrame,
    name: Name,
    rows: Array,
    own: Array,
    candidates: Array,
    theirs: Array,
) -> tuple[Array, Array, Array, Array]:
    """Split the classes of alike rows by one more column, and keep the frame's that remain."""
    values = checks.column(sample, name, "frame=", "sample").iloc[rows]
    others = checks.column(frame, name, "frame=", "frame")
    others = others if len(candidates) == len(frame) else others.iloc[candidates]
    mine, yours, count = _shared_codes(Variable.read(values), Variable.read(others))
    classes, own = np.unique(own * count + mine, return_inverse=True)
    kept = np.flatnonzero(yours >= 0)
    theirs = pd.Index(classes).get_indexer(pd.Index(theirs[kept] * count + yours[kept]))
    candidates, theirs = candidates[kept[theirs >= 0]], theirs[theirs >= 0]
    lost = np.bincount(theirs, minlength=len(classes))[own] == 0
    if lost.any():
        raise SurveyError(
            f"{NOT_ITS_FRAME} its column {name!r} lacks the values of "
            f"{counted(lost.sum(), 'row')} of the sample, such as {show(values.iloc[lost.argmax()])}. "
            "If you changed that column, change it in the same way in both."
        )
    return rows, own, candidates, theirs


def _shared_codes(mine: Variable, theirs: Variable) -> tuple[Array, Array, int]:
    """Code both by the sample's values. Missing is a value; any other gets -1."""
    if mine.levels is not None or theirs.levels is not None:
        own, known = _labelled(mine)
        codes, labels = _labelled(theirs)
        count = len(known)
        found = np.append(positions_in(known, labels), count)[codes]
        return np.where(own < 0, count, own), found, count + 1
    numbers = np.unique(mine.values[np.isfinite(mine.values)])
    whole = np.array_equal(numbers, numbers.round())
    slack = (1e-12 if whole else _ROUNDING) * np.abs(numbers).max(initial=1e-100)
    # The ranges around the numbers merge where they overlap, so that none lies in two.
    starts = numbers[np.diff(numbers, prepend=-np.inf) > 2 * slack] - slack
    ends = numbers[np.diff(numbers, append=np.inf) > 2 * slack] + slack
    edges = np.column_stack([starts, ends]).ravel()

    def code(variable: Variable) -> Array:
        place = np.searchsorted(edges, variable.values)
        inside = np.where(place % 2 == 1, place // 2, -1)
        return np.where(np.isfinite(variable.values), inside, len(starts))

    return code(mine), code(theirs), len(starts) + 1


def _labelled(variable: Variable) -> tuple[Array, pd.Index]:
    if variable.levels is not None:
        return variable.values, variable.levels
    codes, labels = pd.factorize(variable.values)
    return codes, pd.Index(labels)
