"""One factor of a formula, which remembers its levels and state for use on other data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from surveysel.core.arrays import Array, all_finite
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, counted, listed
from surveysel.core.labels import positions_in, warn_of_lookalikes
from surveysel.estimators.expression import Expression
from surveysel.estimators.variables import Variable


class Factor:
    """Gives codes into `levels`, or else numbers of shape (columns, rows).

    To patsy it is a factor object that describes its own type, so patsy decides the
    coding of terms without ever looping over the rows.
    """

    origin = None

    def __init__(self, label: str, expression: Expression) -> None:
        self.label, self.expression = label, expression
        self.levels: pd.Index | None = None
        self.boolean = False
        self.width = 1
        self._contrast: Any = None

    def learn(self, variables: Mapping[Name, Variable]) -> Array:
        """Compute the values, and fix the levels and any transform's state."""
        if not self.expression.is_bare:
            self.expression.learn(self._inputs(variables))
        variable, categorical, box = self._compute(variables, None)
        if not categorical:
            variable.refuse_if_ambiguous(self.label)
        self.boolean = variable.kind == "boolean" and not categorical
        if self.boolean:
            self.levels = pd.Index([False, True])
            return variable.values.astype(np.intp)
        if variable.levels is None and not categorical:
            values = np.atleast_2d(variable.values)
            self.width = len(values)
            return values
        codes, self.levels = variable.categories()
        warn_of_lookalikes(self.levels, self.label)
        if box is None:
            return codes
        self._contrast = box.contrast
        if box.levels is None:
            return codes
        found, given = self.levels, pd.Index(list(box.levels))
        self.levels = given[positions_in(found, given) >= 0]
        if len(self.levels) < len(found):
            omitted = listed(found[positions_in(given, found) < 0])
            raise SurveyError(f"formula: levels= in {self.label} omits {omitted}. Add them.")
        return positions_in(self.levels, found).take(codes)

    def apply(self, variables: Mapping[Name, Variable]) -> Array:
        """Compute the values on other data. A level not seen before gets code -1."""
        if not self.expression.is_bare:
            self.expression.refuse_unless_row_by_row()
        variable, _, _ = self._compute(variables, self._inputs(variables))
        if self.levels is not None:
            codes, found = variable.categories()
            return positions_in(self.levels, found).take(codes)
        if variable.levels is not None:
            raise SurveyError(
                f"{self.label} held numbers when the model was set up, but now holds "
                f"{listed(variable.levels, 3)}. Convert it with pd.to_numeric."
            )
        return np.atleast_2d(variable.values)

    def _inputs(self, variables: Mapping[Name, Variable]) -> dict[str, "pd.Series[Any]"]:
        columns = {} if self.expression.is_bare else self.expression.columns
        return {alias: variables[name].series() for name, alias in columns.items()}

    def _compute(
        self, variables: Mapping[Name, Variable], inputs: dict[str, "pd.Series[Any]"] | None
    ) -> tuple[Variable, bool, Any]:
        """Give the variable, whether C() made it categorical, and the options of that C()."""
        variable = variables[next(iter(self.expression.columns))]
        categorical, box = self.expression.as_category, None
        if not self.expression.is_bare:
            length, value = len(variable.values), self.expression.evaluate(inputs)
            if hasattr(value, "contrast"):
                categorical, box, value = True, value, value.data
            if np.shape(value)[:1] != (length,):
                raise SurveyError(f"formula: {self.label} must give one value for each row.")
            if np.ndim(value) == 2:
                variable = Variable("number", np.asarray(value, float).T)
            else:
                variable = Variable.read(pd.Series(value))
        if not all_finite(variable.values) or (
            variable.levels is not None and variable.missing.any()
        ):
            good = np.isfinite(variable.values) & ~variable.missing
            bad = (~np.atleast_2d(good)).any(axis=0).sum()
            raise SurveyError(
                f"formula: {self.label} is infinite or undefined in {counted(bad, 'row')}. "
                "Change the term, or leave those rows out with where=."
            )
        return variable, categorical, box

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: object, environment: object) -> int:
        return 0

    def eval(self, state: object, data: object) -> Any:
        if self.levels is None:
            return np.zeros((1, self.width))
        return patsy.builtins.C([], self._contrast, list(map(_shown, self.levels)))


def _shown(level: object) -> object:
    """Keep patsy from naming a column by the repr of an interval or a date."""
    return level if isinstance(level, str | int | float) else str(level)
