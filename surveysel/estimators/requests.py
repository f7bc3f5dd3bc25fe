"""Setting up each kind of statistic from its formula."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError, listed
from surveysel.estimators.algebra import condition
from surveysel.estimators.condition import Condition, Where
from surveysel.estimators.estimand import Estimand
from surveysel.estimators.expression import Namespace
from surveysel.estimators.factor import Factor
from surveysel.estimators.family import Family
from surveysel.estimators.formula import Coding, Formula, Values, has_response
from surveysel.estimators.quantile import Quantile
from surveysel.estimators.regression import Regression
from surveysel.estimators.statistic import Statistic
from surveysel.estimators.sums import Proportion, Ratio, Total, columns_of
from surveysel.estimators.variables import Variable

STATISTICS = ("mean", "total", "proportion", "quantile", "ratio")


@dataclass(frozen=True)
class Request:
    """What all requests share: the table whose columns they name, and the subpopulations."""

    data: pd.DataFrame
    namespace: Namespace
    by: Keys | None = None
    where: Where = None

    def formula(self, text: Name) -> Formula:
        if isinstance(text, pd.DataFrame):
            raise SurveyError(
                "The formula comes first and the data second, as in mean('y', sample)."
            )
        return Formula(text, checks.check_frame(self.data, "data"), self.namespace)

    def estimand(self, formula: Formula, build: Callable[[Values, int], Statistic]) -> Estimand:
        where = (
            Condition(self.where, self.data, self.namespace)
            if isinstance(self.where, str)
            else self.where
        )
        return Estimand(formula, build, checks.as_names(self.by, "by"), where)

    def summary(self, text: Name, kind: Callable[[list[str], Array], Statistic]) -> Estimand:
        """Ask for a mean or a total."""
        formula = self.formula(text)
        factors = formula.variables()
        estimand = self.estimand(formula, lambda values, _: kind(*columns_of(factors, values)))
        estimand.warn_of_gaps = kind is Total
        return estimand

    def proportion(self, text: Name, alpha: float = 0.05) -> Estimand:
        def build(terms: list[str], values: Array) -> Statistic:
            for term, column in zip(terms, values, strict=True):
                if (other := (column != 0) & (column != 1)).any():
                    raise SurveyError(
                        f"A proportion needs 0/1, True/False or categories, but {term} holds "
                        f"{listed(np.unique(column[other]), 3)}. Write C({term}) or I({term} == "
                        "value), or use mean()."
                    )
            return Proportion(terms, values, alpha=alpha)

        return self.summary(text, build)

    def ratio(self, numerator: Name, denominator: Name) -> Estimand:
        formula = self.formula(numerator)
        factors = formula.variables()
        below = self.formula(denominator).variables()
        if len(below) > 1:
            raise SurveyError(
                f"denominator must be one variable. For a sum, write I({denominator})."
            )
        factor = formula.add(
            denominator if denominator in self.data else below[0].label, self.data, self.namespace
        )

        def build(values: Values, _: int) -> Statistic:
            terms, columns = columns_of(factors, values)
            bottom = _one_number(factor, values, "denominator")[None, None]
            return Ratio([f"{term}/{factor.label}" for term in terms], columns, bottom)

        return self.estimand(formula, build)

    def quantile(self, text: Name, q: float | Sequence[float]) -> Estimand:
        formula = self.formula(text)
        factors = formula.variables()
        shares = [checks.number_between(share, "q", 0, 1) for share in np.ravel(q).tolist() or [q]]
        labels = [(factor.label, share) for factor in factors for share in shares]
        sizes: list[int] = []

        def build(values: Values, length: int) -> Statistic:
            sizes.append(length)
            columns = np.array([_one_number(factor, values, "A quantile") for factor in factors])
            terms = [f"{label}[{share}]" for label, share in labels]
            return Quantile(terms, columns[:, None], np.array(shares), min(sizes[0], 1000))

        estimand = self.estimand(formula, build)
        estimand.label_terms = lambda: pd.MultiIndex.from_tuples(labels, names=["term", "q"])
        return estimand

    def cells(
        self, names: Sequence[Name], kind: Callable[[list[str], Array], Statistic]
    ) -> Estimand:
        """Ask for the count or share of each combination of some columns' levels."""
        formula = self.formula(" + ".join(f"C(Q({name!r}))" for name in names))
        factors = formula.variables()

        def labels() -> pd.Index:
            levels = [factor.levels for factor in factors if factor.levels is not None]
            crossed = pd.MultiIndex.from_product(levels, names=list(names))
            return crossed if len(names) > 1 else crossed.get_level_values(0)

        def build(values: Values, length: int) -> Statistic:
            shape = [len(f.levels) for f in factors if f.levels is not None]
            what = f"A table of {math.prod(shape):,} cells"
            checks.check_size(3 * math.prod(shape) * length, what, "Merge levels, or use by=.")
            codes = [values[factor] for factor in factors]
            cell = np.where(
                np.min(codes, 0) < 0, -1, np.ravel_multi_index(codes, shape, mode="clip")
            )
            indicators = (cell == np.arange(math.prod(shape))[:, None, None]).astype(float)
            return kind(list(map(str, labels())), indicators)

        estimand = self.estimand(formula, build)
        estimand.label_terms = labels
        return estimand

    def regression(
        self, text: Name, family: Any, offset: Name | None = None, exposure: Name | None = None
    ) -> Estimand:
        formula = self.formula(text)
        if len(formula.responses) != 1:
            raise SurveyError(f"formula: {text!r} needs one response, as in 'y ~ x1 + x2'.")
        offset, exposure = checks.as_name(offset, "offset"), checks.as_name(exposure, "exposure")
        if offset is not None:
            formula.offsets.append(formula.add(offset, self.data, self.namespace))
        model = Model(formula, Family.of(family))
        if exposure is not None:
            if type(model.family.statsmodels().link).__name__ != "Log":
                raise SurveyError("exposure= needs a log link. For other links use offset=.")
            model.exposure = formula.add(exposure, self.data, self.namespace)
        estimand = self.estimand(formula, model)
        estimand.whole_levels = True
        return estimand

    def either(
        self,
        text: Name,
        statistic: str | None,
        family: Any,
        q: float | Sequence[float] = 0.5,
        alpha: float = 0.05,
    ) -> Estimand:
        """Ask for a regression if the formula has a response, and else for `statistic`."""
        if has_response(text, checks.check_frame(self.data, "data")):
            if statistic is not None:
                raise SurveyError(f"statistic={statistic!r} needs a formula without '~'.")
            return self.regression(text, family)
        if not (isinstance(family, str) and checks.plain(family) == "gaussian"):
            raise SurveyError(f"family= needs a model formula, such as '{text} ~ 1'.")
        statistic = checks.choice(statistic or "mean", "statistic", STATISTICS)
        if statistic == "ratio":
            numerator, slash, denominator = str(text).rpartition("/")
            if not slash:
                raise SurveyError("statistic='ratio' needs a formula such as 'y / x'.")
            return self.ratio(numerator.strip(), denominator.strip())
        if statistic == "quantile":
            return self.quantile(text, q)
        if statistic == "proportion":
            return self.proportion(text, alpha)
        return self.summary(text, Total if statistic == "total" else Ratio)


@dataclass
class Model:
    """Builds a regression from the values of its formula's factors."""

    formula: Formula
    family: Family
    exposure: Factor | None = None
    coding: Coding | None = None
    basis: Array | None = None

    def __call__(self, values: Values, length: int) -> Regression:
        first = self.coding is None
        self.coding = self.coding or Coding.of(self.formula.terms, length)
        (response,) = self.formula.responses
        if response.levels is None:
            y = _one_number(response, values, "The response")
        elif len(response.levels) == 2:
            y = (values[response] == 1).astype(float)
        else:
            raise SurveyError(
                f"The response {response.label} has the levels {listed(response.levels)}, and a "
                f"binary one needs two. Write I({response.label} == value)."
            )
        self.family.check_response(y, response.label)
        matrix = self.coding.matrix(values, length)
        if first:
            self.basis = condition(matrix, self.coding.names)
        elif self.basis is not None:
            matrix = self.basis.T @ matrix
        return Regression.of(
            self.coding.names, matrix, y, self.offset(values), self.family, self.basis
        )

    @property
    def _inputs(self) -> list[Factor]:
        factors = [*(f for term in self.formula.terms for f in term), *self.formula.offsets]
        return list(dict.fromkeys([*factors, self.exposure] if self.exposure else factors))

    @property
    def predictors(self) -> list[Name]:
        """The columns that a prediction needs."""
        return list(dict.fromkeys(name for f in self._inputs for name in f.expression.columns))

    def at(self, variables: Mapping[Name, Variable], length: int) -> tuple[Array, Array]:
        """Give the model matrix and the offset for other rows."""
        assert self.coding is not None
        values = {factor: factor.apply(variables) for factor in self._inputs}
        for factor, codes in values.items():
            if factor.levels is not None and codes.min() < 0:
                column = variables[next(iter(factor.expression.columns))]
                unseen = listed(column.take(np.flatnonzero(codes < 0)).categories()[1])
                raise SurveyError(
                    f"{factor.label} was fitted with the levels {listed(factor.levels)}, so it "
                    f"cannot predict at {unseen}. Use the fitted levels."
                )
        offset = self.offset(values)
        return self.coding.matrix(values, length), np.zeros(length) if offset is None else offset

    def offset(self, values: Values) -> Array | None:
        parts = [_one_number(factor, values, "An offset") for factor in self.formula.offsets]
        if self.exposure is not None:
            exposure = _one_number(self.exposure, values, "An exposure")
            checks.require_rows(exposure > 0, exposure, self.exposure.label, "exposure", "above 0")
            parts.append(np.log(exposure))
        return np.sum(parts, axis=0) if parts else None


def _one_number(factor: Factor, values: Values, role: str) -> Array:
    if factor.boolean:
        return values[factor].astype(float)
    if factor.levels is not None or factor.width > 1:
        raise SurveyError(f"{role} needs one number a row, which {factor.label} does not give.")
    number: Array = values[factor][0]
    return number
