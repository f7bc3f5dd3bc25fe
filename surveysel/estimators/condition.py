"""Conditions that select a subpopulation."""

import ast
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError
from surveysel.estimators.expression import Namespace

Where: TypeAlias = "str | pd.Series[bool] | Array | Callable[[pd.DataFrame], Any] | None"

_SPECIAL = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|@(\w+)|([&|])""")
_ABOUT_MISSING = {"isna", "notna", "isnull", "notnull", "fillna"}


class Condition(ast.NodeTransformer):
    """A condition written as for `DataFrame.query`, in three-valued logic as in R and SQL.

    pandas finds ``x != 1`` true or unknown for a missing x, depending on the dtype. Here a
    comparison with a missing value is always unknown, and such a row is left out.
    """

    def __init__(self, text: str, data: pd.DataFrame, namespace: Namespace) -> None:
        self.text = text
        self.columns: dict[Name, str] = {}
        self._variables: dict[str, Any] = {}
        self._known = data.columns

        def python(match: re.Match[str]) -> str:
            literal, column, variable, operator = match.groups()
            if variable is not None:
                if variable not in namespace:
                    raise self._error(f"you have no variable {variable!r}")
                self._variables[f"_variable_{variable}"] = namespace[variable]
                return f"_variable_{variable}"
            if column is not None:
                return self._column(column).id
            return literal or (" and " if operator == "&" else " or ")

        try:
            self._tree = self.visit(ast.parse(_SPECIAL.sub(python, text).strip(), mode="eval").body)
        except SyntaxError as error:
            raise self._error(error.msg) from error

    def _error(self, cause: object) -> SurveyError:
        return SurveyError(
            f"where={self.text!r} fails: {str(cause).rstrip('.')}. Write it as for "
            "DataFrame.query: == for equality, quotes around text, `backticks` around odd column "
            "names, and @ before your own variables."
        )

    def _column(self, name: str) -> ast.Name:
        if name not in self._known:
            raise self._error(
                f"there is no column {name!r}. {checks.suggestion(name, self._known)}"
            )
        return ast.Name(self.columns.setdefault(name, f"_column{len(self.columns)}"), ast.Load())

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        return self._column(dotted) if dotted in self._known else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name):  # such as abs, which pandas knows
            return ast.Call(node.func, [self.visit(arg) for arg in node.args], node.keywords)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        done = node.id in self._variables or node.id in self.columns.values()
        return node if done else self._column(node.id)

    def __call__(self, data: pd.DataFrame, table: str) -> Array:
        columns = {
            alias: checks.column(data, name, "where", table).reset_index(drop=True)
            for name, alias in self.columns.items()
        }
        return np.asarray(self._truth(self._tree, columns, len(data)) == 1)

    def _truth(self, node: ast.AST, columns: dict[str, Any], length: int) -> Array:
        """Give 1 for true, -1 for false and 0 for unknown."""
        if isinstance(node, ast.BoolOp):
            parts = np.array([self._truth(part, columns, length) for part in node.values])
            return np.asarray(parts.min(0) if isinstance(node.op, ast.And) else parts.max(0))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert):
            return -self._truth(node.operand, columns, length)
        words = {getattr(part, "id", getattr(part, "attr", None)) for part in ast.walk(node)}
        used = {alias: column for alias, column in columns.items() if alias in words}
        known = np.ones(length, bool)
        for column in () if words & _ABOUT_MISSING else used.values():
            known &= column.notna().to_numpy()
        values = {alias: _widened(c if known.all() else c[known]) for alias, c in used.items()}
        truth = np.zeros(length, np.int8)
        if known.any():
            try:
                result = pd.eval(
                    ast.unparse(node), engine="python", resolvers=[values, self._variables]
                )
            except (NameError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
                raise self._error(error) from error
            truth[known] = np.where(read_mask(result, pd.RangeIndex(length)[known], "where"), 1, -1)
        return truth


def _widened(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Keep arithmetic on small integers from overflowing."""
    column = column.infer_objects() if column.dtype == object else column
    return (
        column.astype("Int64" if column.hasnans else np.int64)
        if column.dtype.kind in "iu"
        else column
    )


def read_mask(mask: Any, index: pd.Index, argument: str) -> Array:
    """Read one True or False for each row; a missing value counts as False."""
    aligned = not isinstance(mask, pd.Series) or mask.index.equals(index)
    if np.shape(mask) == (len(index),) and aligned:
        series = pd.Series(mask)
        if series.dtype.kind == "b" or pd.api.types.infer_dtype(series) == "boolean":
            return series.to_numpy(dtype=bool, na_value=False, copy=True)
    raise SurveyError(
        f"{argument} must give True or False for each row, with the same index in the same order. "
        "Write a condition, such as age > 50."
    )
