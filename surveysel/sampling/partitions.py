"""Running a function over the partitions of a Dask frame."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import dask
import pandas as pd
from dask.delayed import delayed

from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError

T = TypeVar("T")
_FAN_IN = 4


def fold(
    frame: Any,
    columns: Sequence[Name] | None,
    visit: Callable[[pd.DataFrame, Any], T | None],
    merge: Callable[[T, T], T],
    extras: Sequence[Any] | None = None,
) -> T | None:
    """Visit each partition that has rows, reading only `columns`, and merge results in order.

    `extras` gives each partition its own second argument, or None to skip it. By default that
    argument is the partition's number.
    """
    # Dask would join partitions when few columns are read, and passes would then not line up.
    with dask.config.set({"optimization.tune.active": False}):
        parts = (frame if columns is None else frame[list(dict.fromkeys(columns))]).to_delayed()
    if extras is not None and len(extras) != len(parts):
        raise SurveyError(CHANGED)
    held = delayed(_Held(visit), pure=False)
    tasks = [
        delayed(_visit)(held, part, k, _Held(k if extras is None else extras[k]))
        for k, part in enumerate(parts)
        if extras is None or extras[k] is not None
    ]
    while len(tasks) > 1:
        groups = (tasks[k : k + _FAN_IN] for k in range(0, len(tasks), _FAN_IN))
        tasks = [delayed(_merge)(merge, *group) for group in groups]
    result: T | None = tasks[0].compute() if tasks else None
    return result


CHANGED = (
    "The Dask frame gave other rows or partitions when it was read again, as after a shuffle or a "
    "random sample. Call frame.persist() or save it as Parquet first."
)


class _Held:
    """Keeps Dask from looking inside a value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _visit(visit: _Held, part: pd.DataFrame, number: int, extra: _Held) -> Any:
    try:
        return visit.value(part, extra.value) if len(part) else None
    except SurveyError as error:
        raise type(error)(f"In partition {number}: {error}") from None


def _merge(merge: Callable[[T, T], T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return reduce(merge, present) if present else None
