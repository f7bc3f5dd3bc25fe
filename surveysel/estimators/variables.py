"""Reading a column into plain numbers or codes, whatever its dtype."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core.arrays import Array, renumber
from surveysel.core.errors import SurveyError, listed
from surveysel.core.labels import encode


@dataclass(frozen=True)
class Variable:
    """Numbers (NaN if missing), or codes into `levels` (-1 if missing)."""

    kind: str  # "number", "boolean", "text", "category" or "date"
    values: Array
    levels: pd.Index | None = None
    ordered: bool = False

    @classmethod
    def read(cls, series: "pd.Series[Any]") -> "Variable":
        dtype = series.dtype
        if dtype.kind in "fiub":
            kind = "boolean" if dtype.kind == "b" else "number"
            if isinstance(dtype, np.dtype):
                return cls(kind, series.to_numpy(dtype=float))
            return cls(kind, series.to_numpy(dtype=float, na_value=np.nan))
        codes, levels = encode(series, category_order=True)
        if isinstance(dtype, pd.CategoricalDtype):
            return cls("category", codes, levels, bool(dtype.ordered))
        if levels.dtype.kind in "fiub" or levels.inferred_type in (
            "decimal",
            "mixed-integer-float",
        ):
            numbers = np.append(levels.to_numpy(dtype=float), np.nan)[codes]
            return cls("boolean" if levels.dtype.kind == "b" else "number", numbers)
        dated = levels.dtype.kind in "mM" or levels.inferred_type in ("date", "period")
        return cls("date" if dated else "text", codes, levels)

    @property
    def missing(self) -> Array:
        return np.isnan(self.values) if self.levels is None else self.values < 0

    def take(self, rows: Array | None) -> "Variable":
        return self if rows is None else replace(self, values=self.values[..., rows])

    def categories(self) -> tuple[Array, pd.Index]:
        """Give codes and the levels that occur, for a variable with no missing values."""
        if self.levels is None:
            whole = self.values.astype(np.int64) if np.abs(self.values).max() < 2**53 else None
            exact = whole is not None and np.array_equal(whole, self.values)
            codes, levels = encode(pd.Series(whole if exact else self.values, copy=False))
            return codes, levels.astype(bool) if self.kind == "boolean" else levels
        groups, present = renumber(self.values, len(self.levels))
        return groups.codes, self.levels[present]

    def series(self) -> "pd.Series[Any]":
        """Offer the values to an expression. Numbers are floats, so they cannot overflow."""
        if self.levels is None:
            return pd.Series(self.values.astype(bool if self.kind == "boolean" else float))
        if self.kind == "category":
            return pd.Series(pd.Categorical.from_codes(self.values, self.levels, self.ordered))
        return pd.Series(self.levels.take(self.values))

    def refuse_if_ambiguous(self, name: str) -> None:
        """Refuse what could be meant as numbers or as categories."""
        if self.kind == "date":
            raise SurveyError(
                f"{name} holds dates or times. Write C({name}) for categories, or turn it into a "
                f"number, as with {name}.dt.year."
            )
        if self.kind == "text" and self.levels is not None and len(self.levels):
            labels = pd.Series(self.levels[:: 1 + len(self.levels) // 1000], dtype=object)
            digits = [str(label).strip(" $%").replace(",", "") for label in labels]
            numeric = np.array([_is_number(text) for text in digits])
            if numeric.mean() > 0.5:
                odd = f", and also {listed(labels[~numeric], 3)}" if not numeric.all() else ""
                raise SurveyError(
                    f"{name} holds numbers stored as text ({listed(labels[numeric], 3)}){odd}. "
                    f"Convert it with pd.to_numeric, or write C({name}) for categories."
                )


def _is_number(text: str) -> bool:
    return text.lstrip("+-").replace(".", "", 1).replace("e-", "", 1).isdigit()
