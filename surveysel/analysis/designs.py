"""Explaining a design's effect, simulating it, and comparing it with others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.analysis.table import Options, check_reps, check_scale, prepare, results, tabulate
from surveysel.core import checks
from surveysel.core.arrays import Array, Batch, divide
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError
from surveysel.core.random import Seed, stream
from surveysel.design.columns import read_design
from surveysel.efficiency.comparison import Performance, population_values
from surveysel.efficiency.population import FramedDesign
from surveysel.efficiency.simulation import Inference, run
from surveysel.estimators.condition import Where
from surveysel.estimators.estimand import Estimand, Problem
from surveysel.estimators.expression import caller_namespace
from surveysel.estimators.requests import Request
from surveysel.estimators.statistic import Statistic
from surveysel.sampling.execute import warn_of_unreachable

_FACTORS = ("deff_weights", "deff_strata", "deff_clusters", "deff_calibration")
_EFFECTS = ("deff_predicted", "deff_empirical", "icc", "n_effective")


def design_effect(
    formula: Name,
    data: pd.DataFrame,
    *,
    statistic: str | None = None,
    family: Any = "gaussian",
    q: float | Sequence[float] = 0.5,
    by: Keys | None = None,
    where: Where = None,
    single_unit: str | None = None,
) -> pd.DataFrame:
    """Break a design effect into the parts due to weights, strata, clusters and calibration.

    Parameters
    ----------
    formula : str
        ``"y ~ x"`` is a regression, and ``"y"`` a mean or another `statistic`.
    statistic : {"mean", "total", "proportion", "quantile", "ratio"}, optional
        For a formula without a response. A ratio is written ``"y / x"``.
    family : str or statsmodels family
        For a regression, as in `regress`.
    q : float or list of float
        For quantiles.
    data, by, where, single_unit
        As in `mean`.

    Returns
    -------
    DataFrame
        `deff_weights`, `deff_strata`, `deff_clusters` and `deff_calibration`, whose product is
        `deff_predicted` (a total adds `deff_sizes`); `deff_empirical`; the intraclass
        correlation `icc`; and `n_effective`, the rows used over `deff_empirical`.

    Examples
    --------
    >>> sample = ss.cluster_sample(schools, "district", 60, seed=1)
    >>> bool(ss.design_effect("score", sample)["deff_clusters"].iloc[0] > 5)
    True
    """
    estimand = Request(data, caller_namespace(), by, where).either(formula, statistic, family, q)
    estimation = prepare(estimand, data, Options(single_unit=single_unit))
    columns = results(estimation, intervals=False)
    columns["n_effective"] = divide(columns["n"], columns["deff_empirical"], np.inf)
    sizes = ("deff_sizes",) if estimation.problem.statistic.is_total else ()
    return tabulate(estimation.problem, columns, (*_FACTORS, *sizes, *_EFFECTS))


@dataclass(frozen=True)
class _Trial:
    """One design and one statistic on a frame."""

    framed: FramedDesign
    statistic: Statistic
    population: Array
    inference: Inference

    @classmethod
    def of(
        cls, estimand: Estimand, problem: Problem, sample: pd.DataFrame, options: Options, name: str
    ) -> "_Trial":
        assert options.frame is not None
        design = read_design(sample, name)
        check_scale(problem.statistic, design)
        # A column added to the frame after the draw is fine: only the design is repeated.
        shared = [column for column in estimand.columns if column in sample.columns]
        framed = FramedDesign.of(sample, design, options.frame, shared)
        warn_of_unreachable(framed.plan.unreachable(), name)
        linearised = replace(design, recipe=replace(design.recipe, replicates=None))
        # A prediction alone needs no standard errors, so a stratum of one unit is no obstacle.
        rules = (options if options.reps else replace(options, single_unit="certainty")).rules(
            sample, linearised, None
        )
        population, statistic = population_values(
            problem.joint().take(framed.index), problem.length
        )
        member = Batch.of(problem.length, framed.order).select(problem.member())
        inference = Inference(
            member, problem.groups.size, rules.single_unit, rules.alpha, rules.bias_reduced
        )
        return cls(framed, statistic, population, inference)


def simulate(
    formula: Name,
    frame: pd.DataFrame,
    sample: pd.DataFrame,
    *,
    reps: int = 1000,
    statistic: str | None = None,
    family: Any = "gaussian",
    q: float | Sequence[float] = 0.5,
    by: Keys | None = None,
    where: Where = None,
    alpha: float = 0.05,
    single_unit: str | None = None,
    variance: str = "standard",
    seed: Seed = None,
) -> pd.DataFrame:
    """Repeat a sample's design on its frame: draw, weight and fit, `reps` times.

    Parameters
    ----------
    formula, statistic, family, q
        What to estimate, as in `design_effect`.
    frame : DataFrame
        The population.
    sample : DataFrame
        Any sample from that frame; it names the design and the weighting to repeat.
    reps : int
        The number of draws.
    by, where, alpha, single_unit, variance, seed
        As in `mean`. Standard errors are linearised, even if the sample has replicates.

    Returns
    -------
    DataFrame
        One row for each draw and term: `rep`, any `by` keys, `term`, `estimate`, `se`, `ci_low`
        and `ci_high`. A draw that cannot be fitted keeps its rows, with NaN, and is counted in
        a warning.

    Examples
    --------
    >>> sample = ss.stratified_sample(schools, "level", 200, seed=1)
    >>> draws = ss.simulate("score", schools, sample, reps=500, seed=2)
    >>> round(draws["estimate"].mean()) == round(schools["score"].mean())
    True
    """
    request = Request(checks.check_frame(frame, "frame"), caller_namespace(), by, where)
    estimand = request.either(formula, statistic, family, q, alpha)
    problem, reps = estimand.set_up(frame, None, "frame"), checks.whole_number(reps, "reps")
    options = Options(alpha, None, single_unit, frame, reps, variance=variance)
    trial = _Trial.of(estimand, problem, sample, options, "sample")
    draws = run(trial.framed, trial.statistic, reps, stream(seed, "simulation"), trial.inference)
    draws.report_failures("the design")
    labels = problem.index().to_frame(index=False)
    table = labels.take(np.tile(np.arange(len(labels)), reps)).reset_index(drop=True)
    values = {
        name: getattr(draws, name).ravel() for name in ("estimate", "se", "ci_low", "ci_high")
    }
    rep = pd.DataFrame({"rep": np.repeat(np.arange(reps), len(labels))})
    return pd.concat([rep, table, pd.DataFrame(values)], axis=1)


def compare_designs(
    formula: Name,
    frame: pd.DataFrame,
    designs: Mapping[Any, pd.DataFrame],
    *,
    reps: int = 1000,
    baseline: Any = None,
    statistic: str | None = None,
    family: Any = "gaussian",
    q: float | Sequence[float] = 0.5,
    by: Keys | None = None,
    where: Where = None,
    alpha: float = 0.05,
    single_unit: str | None = None,
    variance: str = "standard",
    seed: Seed = None,
) -> pd.DataFrame:
    """Predict each design's bias and variance from the frame, and measure them by simulation.

    Parameters
    ----------
    formula, frame, statistic, family, q, by, where, alpha, single_unit, variance, seed
        As in `simulate`.
    designs : mapping
        For each name, any sample that was drawn and weighted with that design.
    reps : int
        Simulated draws of each design; 0 gives the predictions alone.
    baseline : optional
        The name of the design that variances are divided by. By default, each is divided by
        that of a simple random sample of its own expected size.

    Returns
    -------
    DataFrame
        By design and term: the expected size `n`; the `population` value; `bias_`, `se_` and
        `var_ratio_`, each `predicted` and `empirical`; the Monte Carlo error `var_ratio_mcse`;
        `rmse`; the `coverage` of the intervals; and how many draws `failed`.

    Examples
    --------
    >>> designs = {
    ...     "stratified": ss.stratified_sample(schools, "region", 300, seed=1),
    ...     "cluster": ss.cluster_sample(schools, "district", 20, seed=1),
    ... }
    >>> table = ss.compare_designs("score", schools, designs, reps=0)
    >>> (table["var_ratio_predicted"] > 1).tolist()
    [False, True]
    """
    if not isinstance(designs, Mapping) or not designs:
        raise SurveyError("designs must be a dict of samples by name, such as {'srs': sample}.")
    if baseline is not None and not (pd.api.types.is_hashable(baseline) and baseline in designs):
        raise SurveyError(
            f"baseline must name one of the designs. {checks.suggestion('', designs)}"
        )
    request = Request(checks.check_frame(frame, "frame"), caller_namespace(), by, where)
    estimand = request.either(formula, statistic, family, q, alpha)
    problem, reps = estimand.set_up(frame, None, "frame"), check_reps(reps)
    options, rng = (
        Options(alpha, None, single_unit, frame, reps, variance=variance),
        stream(seed, "simulation"),
    )
    trials = {
        name: _Trial.of(estimand, problem, sample, options, f"design {name!r}")
        for name, sample in designs.items()
    }
    performances = {
        name: Performance.of(t.framed, t.statistic, reps, rng, f"design {name!r}", t.inference)
        for name, t in trials.items()
    }
    simple: dict[float, Performance] = {}
    tables = {}
    for name, trial in trials.items():
        size = round(trial.framed.size, 9)
        if baseline is None and size not in simple:
            simple[size] = Performance.of_baseline(trial.framed, trial.statistic, reps, rng)
        against = simple[size] if baseline is None else performances[baseline]
        ratios = performances[name].ratios(against, problem.index().tolist(), f"design {name!r}")
        columns = {"n": size, **_measures(performances[name], trial.population, ratios)}
        tables[name] = pd.DataFrame(columns, index=problem.index())
    table: pd.DataFrame = pd.concat(tables, names=["design"])
    return table


def _measures(own: Performance, population: Array, ratios: dict[str, Array]) -> dict[str, Array]:
    bias = own.predicted.mean - population
    columns = {
        "population": population,
        "bias_predicted": np.where(np.abs(bias) > 1e-11 * np.abs(population), bias, bias * 0),
        "bias_empirical": own.mean - population,
        "se_predicted": np.sqrt(own.predicted.variance),
        "se_empirical": np.sqrt(own.variance),
        **ratios,
    }
    draws = own.simulation
    if draws is None:
        return {name: v for name, v in columns.items() if not name.endswith(("empirical", "mcse"))}
    fitted, slack = (draws.failure == 0).sum(0), 1e-9 * np.abs(population)
    # A limit that the sample cannot set leaves that side of the interval open.
    missed = (draws.ci_low > population + slack) | (draws.ci_high < population - slack)
    bounded = ~(np.isnan(draws.ci_low) & np.isnan(draws.ci_high))
    return columns | {
        "rmse": np.sqrt(divide(np.nansum((draws.estimate - population) ** 2, 0), fitted, np.nan)),
        "coverage": 1 - divide(missed.sum(0), bounded.sum(0), np.nan),
        "failed": len(draws.failure) - fitted,
    }
