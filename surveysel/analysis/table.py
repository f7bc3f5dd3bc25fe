"""The steps that every estimating function shares, from its options to its table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from surveysel.analysis.diagnosis import diagnose
from surveysel.analysis.estimation import Estimation, Rules
from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.errors import SurveyError
from surveysel.core.random import Seed, stream
from surveysel.design.columns import Design, read_design
from surveysel.design.recipe import SINGLE_UNIT_RULES
from surveysel.design.single import single_unit_error
from surveysel.efficiency.comparison import Performance, population_values
from surveysel.efficiency.population import FramedDesign
from surveysel.estimators.estimand import Estimand, Problem
from surveysel.estimators.statistic import Statistic

_COLUMNS = (
    "estimate",
    "se",
    "ci_low",
    "ci_high",
    "p_value",
    "df",
    "n",
    "deff_predicted",
    "deff_empirical",
)


@dataclass(frozen=True)
class Options:
    """The options of an estimating function, as the user gave them."""

    alpha: float = 0.05
    df: float | None = None
    single_unit: str | None = None
    frame: pd.DataFrame | None = None
    reps: int = 1000
    seed: Seed = None
    variance: str = field(default="standard", kw_only=True)

    def rules(self, data: pd.DataFrame, design: Design, rows: Array | None) -> Rules:
        """Check the options against a design and its rows in use."""
        rule = design.recipe.single_unit
        if self.single_unit is not None:
            rule = checks.choice(self.single_unit, "single_unit", SINGLE_UNIT_RULES)
        if design.recipe.replicates and rule != design.recipe.single_unit:
            raise SurveyError(
                f"single_unit={rule!r} cannot change replicate weights. Pass it to declare(), "
                "before replicate()."
            )
        first = design.nesting.levels[0]
        if first.single.any() and not design.recipe.replicates:
            lone = first.row_strata.spread(first.single)
            in_use = lone if rows is None or design.steps else lone[rows]
            if in_use.any() and rule == "error":
                raise single_unit_error(data, design, lone)
            if in_use.all() and rule == "average":
                raise single_unit_error(data, design, lone, rules=("adjust", "certainty"))
        reduced = (
            checks.choice(self.variance, "variance", ("standard", "bias-reduced")) != "standard"
        )
        if reduced and design.recipe.replicates:
            raise SurveyError(
                "variance='bias-reduced' is a linearisation, and this sample has replicate "
                "weights. Use the default, or the sample as it was before replicate()."
            )
        df = None if self.df is None else checks.number_between(self.df, "df", 0, to_high=True)
        return Rules(checks.alpha_level(self.alpha), df, rule, reduced)


def check_reps(reps: int) -> int:
    return checks.whole_number(
        reps, "reps", 0 if reps == 0 else 2, " Use 0 to skip the simulation."
    )


def check_scale(statistic: Statistic, design: Design) -> None:
    if statistic.needs_scale and not design.recipe.scaled:
        raise SurveyError(
            "A total needs weights that add up to the population's size, and this sample's do "
            "not: it has no weights, or weights that average 1. Use mean(), or give it a scale "
            "with poststratify() on counts, or with declare(weight=...)."
        )


def prepare(estimand: Estimand, data: pd.DataFrame, options: Options) -> Estimation:
    """Read the design, and set the request up on the sample."""
    design = read_design(data)
    if design.steps:
        design.require_whole(
            "After weighting, a standard error",
            "Pass the whole sample, and select rows with where=, as in where='age > 50'.",
        )
    problem = estimand.set_up(data, design.weights)
    check_scale(problem.statistic, design)
    return Estimation(design, problem, options.rules(data, design, problem.rows))


def results(estimation: Estimation, *, intervals: bool = True) -> dict[str, Array]:
    """Give every column, after raising or warning of whatever is wrong with them."""
    columns = estimation.columns()
    diagnose(estimation, columns, intervals)
    return {name: values.ravel() for name, values in columns.items()}


def tabulate(
    problem: Problem, columns: dict[str, Array], names: Sequence[str] = _COLUMNS
) -> pd.DataFrame:
    shown = {name: columns[name] for name in names if name != "p_value" or problem.statistic.tested}
    for name in ("n", "df"):
        if name in shown and np.all(
            np.isfinite(shown[name]) & (shown[name] == np.rint(shown[name]))
        ):
            shown[name] = shown[name].astype(np.int64)
    shown |= {name: values for name, values in columns.items() if name.startswith("var_ratio")}
    return pd.DataFrame(shown, index=problem.index(), copy=False)


def full_table(
    estimand: Estimand, data: pd.DataFrame, estimation: Estimation, options: Options
) -> pd.DataFrame:
    columns = results(estimation)
    columns |= _variance_ratios(estimand, data, estimation, columns["estimate"], options)
    return tabulate(estimation.problem, columns)


def _variance_ratios(
    estimand: Estimand,
    data: pd.DataFrame,
    estimation: Estimation,
    estimates: Array,
    options: Options,
) -> dict[str, Array]:
    """Compare the design with simple random sampling on its frame, if there is one."""
    if options.frame is None:
        return {}
    reps, rng = check_reps(options.reps), stream(options.seed, "simulation")
    if checks.is_dask(options.frame):
        from surveysel.efficiency.streamed import streamed_ratios  # Dask is optional

        own_problem, design = estimation.problem, estimation.design
        start = estimates.reshape(own_problem.groups.size, -1)
        predicted = streamed_ratios(
            estimand, own_problem.statistic, start, data, design, options.frame, reps
        )
        return {"var_ratio_predicted": predicted}
    framed = FramedDesign.of(data, estimation.design, options.frame, estimand.columns)
    problem = estimand.set_up(options.frame, None, "frame")
    _, statistic = population_values(problem.joint().take(framed.index), problem.length)
    own = Performance.of(framed, statistic, reps, rng, "the design")
    baseline = Performance.of_baseline(framed, statistic, reps, rng)
    ratios = own.ratios(baseline, problem.index().tolist(), "this design")
    return {
        name: ratios[name]
        for name in ("var_ratio_predicted", "var_ratio_empirical")[: 1 + (reps > 0)]
    }


def estimate(estimand: Estimand, data: pd.DataFrame, options: Options) -> pd.DataFrame:
    return full_table(estimand, data, prepare(estimand, data, options), options)
