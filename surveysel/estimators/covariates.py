"""A one-sided formula as a matrix, in a sample and in the data it is compared with."""

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, counted
from surveysel.estimators.expression import Namespace
from surveysel.estimators.formula import Coding, Formula, read_variables
from surveysel.estimators.variables import Variable


class Covariates:
    """The model matrix of a formula such as 'age + sex', which every row must have."""

    def __init__(self, text: Name, sample: pd.DataFrame, namespace: Namespace | None) -> None:
        self.formula = Formula(text, sample, namespace)
        if self.formula.responses or self.formula.offsets:
            raise SurveyError(
                f"formula: list only the predictors, as in 'age + sex', not {text!r}."
            )
        variables = self._read(sample, "sample")
        values = {factor: factor.learn(variables) for factor in self.formula.factors}
        terms = [(), *(term for term in self.formula.terms if term)]
        self.coding = Coding.of(terms, len(sample))
        self.matrix = self.coding.matrix(values, len(sample))

    def _read(self, data: pd.DataFrame, table: str) -> dict[Name, Variable]:
        variables = read_variables(data, self.formula.columns, "formula", table)
        for name, variable in variables.items():
            checks.refuse_missing(variable.missing, name, f"formula, in the {table}", data)
        return variables

    def on(self, data: pd.DataFrame, table: str) -> Array:
        """Build the same columns from other data."""
        variables = self._read(data, table)
        values = {factor: factor.apply(variables) for factor in self.formula.factors}
        for factor, codes in values.items():
            if factor.levels is not None and (unseen := np.count_nonzero(codes < 0)):
                raise SurveyError(
                    f"{counted(unseen, 'row')} of the {table} have a level of {factor.label} that "
                    "the sample lacks, and no weights can stand for them. Merge that level with "
                    "a similar one."
                )
        return self.coding.matrix(values, len(data))
