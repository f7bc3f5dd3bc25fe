"""Formulas: from text to factors, and from factors to a model matrix."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import patsy
from patsy.parse_formula import parse_formula

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, listed
from surveysel.estimators.expression import Expression, Namespace
from surveysel.estimators.factor import Factor
from surveysel.estimators.variables import Variable

Values: TypeAlias = Mapping[Factor, Array]
_Terms: TypeAlias = tuple[tuple[str, ...], ...]

MAX_COEFFICIENTS = 5000


class _Parsed(NamedTuple):
    """The code of each factor of each term, left and right of the '~'."""

    left: _Terms
    right: _Terms
    is_list: bool  # the right side only adds up expressions


@lru_cache(maxsize=256)  # keyed by the text alone, so it cannot go stale
def _parse(text: str) -> _Parsed:
    try:
        tree = parse_formula(re.sub(r"`([^`]+)`", lambda name: f"Q({name[1]!r})", text))
        description = patsy.ModelDesc.from_formula(tree)
    except patsy.PatsyError as error:
        raise SurveyError(
            f"formula: {error}\nArithmetic belongs inside I(), as in I(x / 100)."
        ) from error
    for node in _nodes(tree):
        if node.type == "**" and node.args[0].type == "PYTHON_EXPR":
            power = f"{node.args[0].token.extra}**{node.args[1].token.extra}"
            raise SurveyError(f"formula: outside I(), {power} is not a power. Write I({power}).")
    if len(tree.args) == 2 and tree.args[0].type != "PYTHON_EXPR":
        response = text.partition("~")[0].strip()
        raise SurveyError(f"formula: the response must be one variable. Write I({response}).")
    left, right = (
        tuple(tuple(factor.code for factor in term.factors) for term in side)
        for side in (description.lhs_termlist, description.rhs_termlist)
    )
    return _Parsed(left, right, all(n.type in ("+", "PYTHON_EXPR") for n in _nodes(tree.args[-1])))


def _nodes(tree: Any) -> Iterator[Any]:
    yield tree
    for branch in tree.args:
        yield from _nodes(branch)


def has_response(text: object, data: pd.DataFrame) -> bool:
    """Tell a model, 'y ~ x', from a list of variables."""
    return isinstance(text, str) and text not in data.columns and bool(_parse(text)[0])


class Formula:
    """A formula whose names have been resolved against a table."""

    def __init__(self, text: Name, data: pd.DataFrame, namespace: Namespace | None) -> None:
        if not isinstance(text, str | int):
            raise SurveyError(
                f"formula must be text such as 'y ~ x' or 'y', not {type(text).__name__}. It "
                "comes first, and the sample second."
            )
        self.text = str(text)
        self._factors: dict[str, Factor] = {}
        if text in data.columns:
            self.responses: list[Factor] = []
            self.terms: list[tuple[Factor, ...]] = [(self.add(text, data, namespace),)]
            self.offsets: list[Factor] = []
            self._is_list = True
            return
        left, right, self._is_list = _parse(self.text)
        offsets = [term for term in right if len(term) == 1 and term[0].startswith("offset(")]
        self.responses = [self._factor(code, data, namespace) for term in left for code in term]
        self.offsets = [self._factor(code[7:-1], data, namespace) for (code,) in offsets]
        self.terms = [
            tuple(self._factor(code, data, namespace) for code in term)
            for term in right
            if term not in offsets
        ]

    def _factor(self, code: str, data: pd.DataFrame, namespace: Namespace | None) -> Factor:
        if code not in self._factors:
            self._factors[code] = Factor(code, Expression(code, data, namespace))
        return self._factors[code]

    def add(self, text: Name, data: pd.DataFrame, namespace: Namespace | None) -> Factor:
        """Add a column or an expression that is not a term, such as a denominator."""
        if text not in data.columns:
            return self._factor(str(text), data, namespace)
        factor = Factor(str(text), Expression(f"Q({text!r})", data, namespace))
        return self._factors.setdefault(str(text), factor)

    @property
    def factors(self) -> list[Factor]:
        return list(self._factors.values())

    @property
    def columns(self) -> list[Name]:
        return list(dict.fromkeys(name for f in self.factors for name in f.expression.columns))

    def variables(self) -> list[Factor]:
        """Read the formula as a list of variables, 'a + b'."""
        if self.responses or self.offsets or not self._is_list:
            raise SurveyError(
                f"formula: {self.text!r} must list variables, as in 'a + b', with any "
                "arithmetic inside I(), as in 'I(a - b)'. For "
                "groups use by=, and for a model use regress()."
            )
        return [term[0] for term in self.terms if term]


def read_variables(
    data: pd.DataFrame, names: Sequence[Name], argument: str, table: str
) -> dict[Name, Variable]:
    return {name: Variable.read(checks.column(data, name, argument, table)) for name in names}


@dataclass(frozen=True)
class Coding:
    """How factors become the columns of a model matrix, as patsy has decided."""

    names: list[str]
    slices: dict[str, slice]  # the columns of each term
    parts: list[list[tuple[Factor, Array | None]]]  # factors to multiply, with their contrasts

    @classmethod
    def of(cls, terms: Sequence[tuple[Factor, ...]], rows: int) -> "Coding":
        _check_terms(terms, rows)
        info = describe(terms)
        parts = [
            [
                (f, None if f.levels is None else subterm.contrast_matrices[f].matrix.T.copy())
                for f in subterm.factors
            ]
            for subterms in info.term_codings.values()
            for subterm in subterms
        ]
        return cls(info.column_names, dict(info.term_name_slices), parts)

    def matrix(self, values: Values, rows: int) -> Array:
        """Build the model matrix, with one row of the result for each coefficient."""
        matrix = np.empty((len(self.names), rows))
        for out, pieces in zip(matrix, self._columns(), strict=True):
            if not pieces:
                out[:] = 1
            for turn, (factor, contrast, j) in enumerate(pieces):
                if turn:
                    out *= values[factor][j] if contrast is None else contrast[j][values[factor]]
                elif contrast is None:
                    out[:] = values[factor][j]
                else:
                    contrast[j].take(values[factor], out=out, mode="wrap")
        return matrix

    def _columns(self) -> Iterator[list[tuple[Factor, Array | None, int]]]:
        for part in self.parts:
            widths = [range(f.width if c is None else len(c)) for f, c in reversed(part)]
            for picks in itertools.product(*widths):  # the first factor changes fastest
                yield [(*pair, j) for pair, j in zip(part, reversed(picks), strict=True)]


def describe(terms: Sequence[tuple[Factor, ...]]) -> Any:
    """Have patsy code the terms; gives its DesignInfo."""
    termlist = [patsy.Term(term) for term in terms]
    try:
        return patsy.design_matrix_builders([termlist], lambda: [None], patsy.EvalEnvironment([]))[
            0
        ]
    except patsy.PatsyError as error:
        raise SurveyError(f"formula: {error.message}. Check the options of C().") from error


def _check_terms(terms: Sequence[tuple[Factor, ...]], rows: int) -> None:
    if not terms:
        raise SurveyError("formula: the model has no terms. Write 'y ~ 1' for an intercept alone.")
    for factor in itertools.chain(*terms):
        if factor.levels is not None and len(factor.levels) == 1:
            raise SurveyError(
                f"formula: {factor.label} is {listed(factor.levels)} in every row in use, so it "
                "has no effect to estimate. Drop the term."
            )
    widths = [math.prod(f.width if f.levels is None else len(f.levels) for f in t) for t in terms]
    widest = ":".join(factor.label for factor in terms[int(np.argmax(widths))])
    remedy = f"The term {widest} alone has {max(widths):,} columns: if it is an id, drop it."
    if sum(widths) > MAX_COEFFICIENTS:
        raise SurveyError(f"formula: a model may have {MAX_COEFFICIENTS:,} columns. {remedy}")
    if max(widths) >= rows > 100:
        raise SurveyError(f"formula: there are only {rows:,} rows. {remedy}")
    checks.check_size(sum(widths) * rows, "The model matrix", remedy)
