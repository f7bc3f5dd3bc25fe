"""The statsmodels results object that `glm` returns."""

import html
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import Summary
from statsmodels.stats.contrast import WaldTestResults

from surveysel.analysis import margins
from surveysel.analysis.estimation import Estimation
from surveysel.analysis.predictions import Predictions, linear_predictor
from surveysel.analysis.table import Options, full_table, prepare
from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError
from surveysel.design.describe import one_line
from surveysel.estimators.estimand import Estimand
from surveysel.estimators.formula import describe
from surveysel.estimators.regression import Regression
from surveysel.estimators.requests import Model
from surveysel.estimators.statistic import Refit
from surveysel.variance.intervals import t_quantile

_ABSENT = {
    ("llf", "aic", "bic", "deviance", "rsquared", "prsquared", "fvalue"): (
        "Sampling weights make it invalid. To compare models, use wald_test_terms()."
    ),
    ("get_margeff",): "Use marginal_effects() or margins().",
    ("summary2",): "Use summary() or table().",
    ("resid", "resid_pearson", "resid_deviance"): "Use resid_response.",
}


def fit_results(estimand: Estimand, data: pd.DataFrame, options: Options) -> Any:
    estimation = prepare(estimand, data, options)
    table = full_table(estimand, data, estimation, options)
    problem, model = estimation.problem, estimand.build
    assert isinstance(model, Model)
    if problem.labels is None:
        return SurveyResults(model, estimation, table)
    fits, width = {}, len(problem.term_labels)
    for g, (label, own) in enumerate(zip(problem.labels, problem.separately(), strict=True)):
        part = table.iloc[g * width : (g + 1) * width].set_axis(problem.term_labels)
        if part["estimate"].notna().all():
            fits[label] = SurveyResults(model, replace(estimation, problem=own), part)
    return fits


def _detached(estimation: Estimation) -> Estimation:
    """Copy what may be a view of the user's data, so that later edits cannot reach the results."""
    problem, regression = estimation.problem, estimation.problem.statistic
    assert isinstance(regression, Regression)
    regression = replace(regression, y=regression.y.copy())
    problem = replace(problem, statistic=regression, columns=deepcopy(problem.columns))
    return replace(estimation, design=deepcopy(estimation.design), problem=problem)


class _Described:
    """What statsmodels reads from a results object's `model`."""

    def __init__(self, model: Model, regression: Any) -> None:
        self._model, self._regression = model, regression
        self.formula, self.family = model.formula.text, model.family.statsmodels()
        self.endog_names, self.exog_names = model.formula.responses[0].label, regression.terms

    @property
    def endog(self) -> Array:
        endog: Array = self._regression.y[0]
        return endog

    @property
    def exog(self) -> Array:
        x, basis = self._regression.x[:, 0], self._regression.basis
        exog: Array = (x if basis is None else np.linalg.solve(basis.T, x)).T
        return exog

    @property
    def data(self) -> SimpleNamespace:
        names, spec = self.exog_names, describe(self._model.formula.terms)
        return SimpleNamespace(
            param_names=names, cov_names=names, model_spec=spec, design_info=spec
        )


class SurveyResults(LikelihoodModelResults):  # type: ignore[misc]
    """A fitted survey regression, as a statsmodels results object.

    It has `params`, `bse`, `tvalues`, `pvalues`, `conf_int`, `cov_params`, `t_test`, `f_test`,
    `wald_test`, `wald_test_terms` and `t_test_pairwise`, works with `summary_col`, and can be
    pickled. It has no likelihood, AIC or R², which sampling weights make invalid.

    Examples
    --------
    >>> sample = ss.stratified_sample(schools, "level", 300, seed=1)
    >>> fit = ss.glm("score ~ poverty", sample)
    >>> bool(fit.t_test("poverty = 0").pvalue < 0.001)
    True
    """

    def __init__(self, model: Model, estimation: Estimation, table: pd.DataFrame) -> None:
        regression = estimation.problem.statistic
        assert isinstance(regression, Regression)
        # Nearly collinear terms would cancel in a prediction, so that uses the fit's own basis.
        inner = (
            estimation
            if regression.basis is None
            else estimation.of(replace(regression, basis=None))
        )
        self._inner = inner.covariance()
        basis = np.eye(len(table)) if regression.basis is None else regression.basis
        matrix = basis @ self._inner[1] @ basis.T
        names = pd.Index(regression.terms)
        self._estimation = _detached(estimation.of(estimation.only.fit.nearby(Refit())))
        super().__init__(
            _Described(model, self._estimation.problem.statistic),
            pd.Series(table["estimate"].to_numpy(), names),
            pd.DataFrame(matrix, names, names),
            use_t=True,
        )
        self._model, self._table, self._basis = model, table, basis
        self.family, self.cov_type = self.model.family, "survey"
        self.nobs, self.df_resid = int(table["n"].iloc[0]), table["df"].min().item()
        self.df_model = len(table) - (() in model.formula.terms)

    def table(self) -> pd.DataFrame:
        """Give the table that `regress` gives."""
        return self._table.copy()

    def _column(self, name: str) -> "pd.Series[float]":
        return pd.Series(self._table[name].to_numpy(), self.params.index)

    @property
    def bse(self) -> "pd.Series[float]":
        return self._column("se")

    @property
    def tvalues(self) -> "pd.Series[float]":
        return self._column("estimate") / self.bse

    @property
    def pvalues(self) -> "pd.Series[float]":
        return self._column("p_value")

    @property
    def llf(self) -> float:
        raise AttributeError("llf")

    def __getattr__(self, name: str) -> Any:
        advice = next((text for names, text in _ABSENT.items() if name in names), "")
        raise AttributeError(f"A survey-weighted fit has no {name}. {advice}".strip())

    def __repr__(self) -> str:
        return str(self.summary())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Give the limits of each coefficient's interval."""
        alpha = checks.alpha_level(alpha)
        margin = t_quantile(self._table["df"].to_numpy(), alpha) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def _tests(self) -> Any:
        """statsmodels' own tests, which want plain arrays."""
        arrays = self.params.to_numpy(), self.normalized_cov_params.to_numpy()
        plain = LikelihoodModelResults(self.model, *arrays, use_t=True)
        plain.df_resid = self.df_resid
        return plain

    def _constraint(self, hypothesis: Any) -> tuple[Array, Array]:
        try:
            constraint = patsy.DesignInfo(list(self.params.index)).linear_constraint(hypothesis)
        except (patsy.PatsyError, ValueError) as error:
            raise SurveyError(
                f"Cannot read the hypothesis: {error}\nTerms: {list(self.params.index)}"
            ) from error
        return constraint.coefs, constraint.constants.ravel()

    def t_test(self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None) -> Any:
        """Test linear hypotheses one by one, such as ``"x1 = x2"``."""
        return self._tests().t_test(self._constraint(r_matrix), cov_p, use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test linear hypotheses jointly, by an F test."""
        coefs, constants = self._constraint(r_matrix)
        # On a common scale, statsmodels does not mistake different units for a lack of rank.
        se = np.sqrt(np.einsum("ij,jk,ik->i", coefs, self.normalized_cov_params, coefs))
        se = np.where(se > 0, se, 1) if invcov is None else np.ones(len(se))
        scaled = coefs / se[:, None], constants / se
        return self._tests().wald_test(scaled, cov_p, invcov, use_f, df_constraints, scalar)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each term of the formula, with all its columns jointly."""
        assert self._model.coding is not None
        identity = np.eye(len(self.params))
        terms = {name: identity[columns] for name, columns in self._model.coding.slices.items()}
        tested = [(name, rows) for name, rows in terms.items() if len(rows) > skip_single]
        for part in combine_terms or ():
            tested.append((part, np.vstack([rows for name, rows in terms.items() if part in name])))
        tests = {name: self.wald_test(rows) for name, rows in [*tested, *(extra_constraints or ())]}
        table = pd.DataFrame(
            [(t.statistic, float(t.pvalue), int(t.df_num), t.df_denom) for t in tests.values()],
            index=list(tests),
            columns=["statistic", "pvalue", "df_constraint", "df_denom"],
        )
        return WaldTestResults(None, "F", None, table=table)

    def get_prediction(self, exog: pd.DataFrame | Mapping[Name, Any] | None = None) -> Predictions:
        """Predict the mean response, with statsmodels' `summary_frame` and `conf_int`."""
        labels, eta, se = linear_predictor(
            self._model, self._estimation.problem, exog, self._basis, *self._inner
        )
        return Predictions(labels, eta, se, self._model.family, self.df_resid)

    def predict(
        self,
        exog: pd.DataFrame | Mapping[Name, Any] | None = None,
        *,
        which: str = "mean",
        interval: bool = False,
        alpha: float = 0.05,
    ) -> Any:
        """Predict the mean response.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            The predictors and any offset; by default, the rows that were fitted. A row with a
            missing value gets NaN.
        which : {"mean", "linear"}
            The scale of the response, or of the linear predictor.
        interval : bool
            Give a table with `estimate`, `se`, `ci_low` and `ci_high`.
        alpha : float
            Intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Series or DataFrame
            One row for each row of `exog`, with its index.

        Examples
        --------
        >>> fit = ss.glm("score ~ poverty", ss.simple_random_sample(schools, 300, seed=1))
        >>> fit.predict({"poverty": [20, 80]}, interval=True).columns.tolist()
        ['estimate', 'se', 'ci_low', 'ci_high']
        """
        predictions = self.get_prediction(exog)
        if checks.choice(which, "which", ("mean", "linear")) == "linear":
            predictions = predictions.linear()
        return predictions.table(alpha) if interval else predictions.predicted_mean

    @property
    def fittedvalues(self) -> "pd.Series[float]":
        return self.get_prediction().predicted_mean

    @property
    def resid_response(self) -> "pd.Series[float]":
        residuals: pd.Series[float] = self.model.endog - self.fittedvalues
        return residuals

    def margins(self, at: Keys | Mapping[Name, Sequence[Any]]) -> pd.DataFrame:
        """Estimate predictive margins: the population's mean response, were all rows set alike.

        Parameters
        ----------
        at : str, list of str or mapping
            Categorical predictors, each taken at all its levels, or the values to set by column.

        Returns
        -------
        DataFrame
            One row for each combination of values, with the columns of `mean`.

        Examples
        --------
        >>> sample = ss.stratified_sample(schools, "level", 300, seed=1)
        >>> fit = ss.glm("award ~ poverty + level", sample, family="binomial")
        >>> fit.margins({"poverty": [20, 80]}).index.tolist()
        [20, 80]
        """
        return margins.predictive_margins(self._model, self._estimation, at)

    def marginal_effects(self, columns: Keys | None = None) -> pd.DataFrame:
        """Estimate average marginal effects on the mean response.

        Parameters
        ----------
        columns : str or list of str, optional
            Predictors; by default all. A number gets its average slope through every term that
            uses it, and a category each level's difference from the first.

        Returns
        -------
        DataFrame
            One row an effect, with the columns of `regress`.

        Examples
        --------
        >>> sample = ss.stratified_sample(schools, "level", 300, seed=1)
        >>> fit = ss.glm("award ~ poverty * level", sample, family="binomial")
        >>> fit.marginal_effects().index.tolist()
        ['poverty', 'level[T.high]', 'level[T.middle]']
        """
        return margins.marginal_effects(self._model, self._estimation, columns)

    def summary(self, alpha: float | None = None) -> Any:
        """Show the design, the coefficients and their design effects."""
        table = self._table.drop(columns=["n"]).rename_axis(None)
        if alpha is not None:
            table[["ci_low", "ci_high"]] = self.conf_int(alpha).to_numpy()
        rules = self._estimation.rules
        facts = {
            "Formula": self.model.formula,
            "Family": f"{self._model.family.name}, {type(self.family.link).__name__.lower()} link",
            "Design": one_line(self._estimation.design.recipe),
            "Rows used": f"{self.nobs:,}",
            "Intervals": f"{100 * (1 - (alpha or rules.alpha)):g}%, Student's t"
            + ", bias-reduced" * rules.bias_reduced,
        }
        summary = _PlainSummary()
        summary.add_title("Survey-weighted regression")
        summary.add_df(pd.DataFrame(facts.items()), index=False, header=False, align="l")
        summary.add_df(
            table.map(lambda value: f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}")
        )
        return summary


class _PlainSummary(Summary):  # type: ignore[misc]
    """statsmodels writes labels into HTML and LaTeX as they are; these show them as text."""

    def as_html(self) -> str:
        return f"<pre>{html.escape(self.as_text())}</pre>"

    def __repr__(self) -> str:
        return str(self.as_text())

    def _repr_latex_(self) -> None:
        return None
