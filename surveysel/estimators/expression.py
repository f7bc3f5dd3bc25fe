"""The Python expressions in a formula: which columns they name, and their values."""

import ast
import builtins
import importlib
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sized
from functools import cached_property
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from patsy.splines import BS

from surveysel.core import checks
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError

Namespace: TypeAlias = Mapping[str, Any]


def caller_namespace() -> Namespace:
    """Give the variables of the code that called the public function that calls this."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and frame.f_back.f_back
    caller = frame.f_back.f_back
    return ChainMap(caller.f_locals, caller.f_globals)


class _ExtendedSpline(BS):  # type: ignore[misc]
    """patsy's B-splines, continued past the outer knots as in R. A frame always reaches there."""

    def transform(self, x: Any, *args: Any, **options: Any) -> Any:
        from scipy.interpolate import BSpline

        count = len(self._all_knots) - self._degree - 1
        basis = BSpline(self._all_knots, np.eye(count), self._degree)(np.asarray(x))
        return basis if options.get("include_intercept", args[3:] and args[3]) else basis[:, 1:]


_FORMULA_NAMES = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
_FORMULA_NAMES |= {"bs": patsy.stateful_transform(_ExtendedSpline), "factor": patsy.builtins.C}
_FALLBACK_NAMES = {"np": np, "pd": pd, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
_R_HABITS = {
    "poly": "x + I(x**2)",
    "ns": "cr(x, df=4)",
    "ifelse": "np.where(test, a, b)",
    "relevel": "C(x, Treatment('level'))",
    "as.numeric": "I(x * 1.0)",
    "cbind": "the share of successes as the response",
    "TRUE": "True",
    "FALSE": "False",
}


class Expression(ast.NodeTransformer):
    """One expression, with its columns renamed so that any column name is safe in it."""

    def __init__(self, text: str, data: pd.DataFrame, namespace: Namespace | None) -> None:
        """Resolve the names in `text`. Without a namespace only bare columns are allowed."""
        self.text = text
        self.columns: dict[Name, str] = {}
        self._outside: dict[str, Any] = {}
        self._inputs: dict[str, pd.Series[Any]] = {}
        try:
            tree = ast.parse(text.replace("as.factor(", "factor("), mode="eval").body
        except SyntaxError as error:
            hint = "List the predictors by name." if text == "." else "Quote odd names as Q('a b')."
            raise SurveyError(f"formula: cannot read {text!r}. {hint}") from error
        self._own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        self._data, self._namespace = data, namespace or {}
        tree = self.visit(tree)
        del self._data, self._namespace
        if not self.columns:
            raise SurveyError(
                f"formula: {text!r} uses no column of the data. "
                + checks.suggestion(text, data.columns)
            )
        self.code = ast.unparse(tree)
        self.as_category = self.code in ("C(_column0)", "factor(_column0)")
        self.is_bare = self.as_category or self.code == "_column0"
        if namespace is None and not self.is_bare:
            raise SurveyError(
                f"The sample's stored formula holds the expression {text!r}, and stored text is "
                "never run. Compute it as a column of the frame, and weight with that column."
            )

    def _column(self, name: Name) -> ast.Name:
        checks.check_columns(self._data.columns, [name], "formula", "data")
        return ast.Name(self.columns.setdefault(name, f"_column{len(self.columns)}"), ast.Load())

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise SurveyError(f"formula: '^' in {self.text!r} is not a power. Write I(x**2).")
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return self._column(checks.as_names(node.args[0].value, "Q")[0])  # type: ignore[arg-type]
        function, node.func = self._borrow(node.func), ast.Constant(None)
        self.generic_visit(node)
        node.func = function
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        return self._column(dotted) if dotted in self._data.columns else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._own:
            return node
        return self._column(node.id) if node.id in self._data.columns else self._borrow(node)

    def _borrow(self, node: ast.Name) -> ast.Name:
        """Take a function or a constant from the caller."""
        name = node.id
        if name in _FORMULA_NAMES and not callable(self._namespace.get(name)):
            return node
        known = ChainMap(dict(self._namespace), _FALLBACK_NAMES, vars(builtins))
        if name not in known:
            typed = self.text if self.text.replace(".", "_").isidentifier() else name
            hint = checks.suggestion(typed, self._data.columns)
            hint = f"Write {_R_HABITS[name]}." if name in _R_HABITS else hint
            raise SurveyError(f"formula: the data has no column {typed!r}. {hint}")
        value: Any = known[name]
        listing = isinstance(value, Sized) and not isinstance(value, str | dict | type)
        if isinstance(value, pd.DataFrame) or (listing and len(value) == len(self._data)):
            raise SurveyError(
                f"formula: {name!r} is a variable of yours, not a column, so its rows may not "
                f"line up with the data. Add it as a column: data.assign({name}=...)."
            )
        self._outside[name] = _Module(value.__name__) if isinstance(value, ModuleType) else value
        return node

    def learn(self, inputs: dict[str, "pd.Series[Any]"]) -> None:
        """Fix the state of transforms such as `center` and `bs`."""
        self._inputs = inputs

    @cached_property
    def _evaluator(self) -> tuple[Any, dict[str, Any]]:
        outside = {
            name: importlib.import_module(value) if isinstance(value, _Module) else value
            for name, value in self._outside.items()
        }
        factor = patsy.EvalFactor(self.code)
        state: dict[str, Any] = {}
        environment = patsy.EvalEnvironment([outside, _FORMULA_NAMES])
        for turn in range(factor.memorize_passes_needed(state, environment)):
            factor.memorize_chunk(state, turn, self._inputs)
            factor.memorize_finish(state, turn)
        return factor, state

    def evaluate(self, inputs: dict[str, "pd.Series[Any]"] | None = None) -> Any:
        """Compute the expression on the data it learned from, or on other data."""
        try:
            with np.errstate(all="ignore"):
                factor, state = self._evaluator
                return factor.eval(state, self._inputs if inputs is None else inputs)
        except patsy.PatsyError as error:
            cause = str(error.__cause__ or error.message)
            for name, alias in self.columns.items():
                cause = cause.replace(alias, str(name))
            if "&" in self.text or "|" in self.text:
                cause += (
                    ". Put each comparison in brackets: (a > 1) & (b > 1). There are no random "
                    "effects such as (1 | g); clusters belong in the design."
                )
            raise SurveyError(f"formula: cannot compute {self.text}: {cause}") from error

    def refuse_unless_row_by_row(self) -> None:
        """Refuse what would change its meaning on other rows, such as x - x.mean()."""
        whole = _plain(self.evaluate())
        for part in (slice(None, len(whole) // 2 + 1), slice(len(whole) // 2, None)):
            alone = _plain(self.evaluate({k: v.iloc[part] for k, v in self._inputs.items()}))
            same = np.allclose if whole.dtype.kind == "f" else np.array_equal
            if not same(alone, whole[part]):
                raise SurveyError(
                    f"formula: {self.text} depends on the other rows, so it would mean something "
                    "else on new data. Use center() or standardize(), or fixed numbers."
                )

    def __getstate__(self) -> dict[str, Any]:
        # patsy's state cannot be pickled, so it is learned again.
        return {name: value for name, value in vars(self).items() if name != "_evaluator"}


class _Module(str):
    """A module by name, which unlike the module can be pickled."""


def _plain(value: Any) -> Any:
    return np.asarray(value.data if hasattr(value, "contrast") else value)
