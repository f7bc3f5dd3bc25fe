"""Describing the design of data that was collected elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping, Runs, Singletons
from surveysel.core.checks import Keys, Name
from surveysel.core.errors import SurveyError, counted, listed, show, warn
from surveysel.core.labels import Cells, cells_of
from surveysel.design.columns import Design, attach, reserved_columns, rows_dropped
from surveysel.design.nesting import Level, Nesting
from surveysel.design.published import read_published
from surveysel.design.recipe import SINGLE_UNIT_RULES, Recipe, StageRecipe


def declare(
    data: pd.DataFrame,
    *,
    weight: Name | None = None,
    strata: Keys | None = None,
    cluster: Keys | None = None,
    population_size: Keys | float | Sequence[Name | float] | None = None,
    single_unit: str = "error",
    prob: Name | None = None,
    replicates: Keys | None = None,
    method: str | None = None,
    scale: float | Sequence[float] | None = None,
    rho: float | None = None,
) -> pd.DataFrame:
    """Attach a design to a survey file that was drawn elsewhere.

    Declare the whole file first, and filter after. Rows dropped before `declare` cannot
    be known, so standard errors for the remaining subpopulation would be too small.

    Parameters
    ----------
    data : DataFrame
        One row a sampled unit. An earlier design in its columns is replaced.
    weight : str, optional
        Column of sampling weights. By default they follow from `population_size` or
        `prob`; with neither, the rows weigh the same and totals are refused.
    strata : str or list of str, optional
        Columns that identify the first stage's strata.
    cluster : str or list of str, optional
        One column a stage, largest unit first. Labels may repeat in different strata
        and parents.
    population_size : str, number or list, optional
        One column or number a stage: how many units there were to draw from in the
        stratum or parent. Without it a stage counts as drawn with replacement.
    single_unit : {"error", "adjust", "average", "certainty"}
        What a stratum with one first-stage unit adds to a variance.
    prob : str, optional
        Column of known selection probabilities, in place of `weight`. With no strata or
        population size, each row or whole cluster counts as kept independently.
    replicates : list of str, or str, optional
        Columns of published replicate weights, or a regular expression for their names.
    method : str, optional
        How the replicates were made: "jackknife", "bootstrap", "brr", "fay" or "sdr"
        (successive differences).
    scale : number or list of numbers, optional
        The publisher's multiplier of each replicate's squared deviation, in place of
        the method's usual one.
    rho : float, optional
        Fay's coefficient, for ``method="fay"``.

    Returns
    -------
    DataFrame
        The data, with the design in added columns that start with ``_``.

    Examples
    --------
    >>> data = pd.DataFrame({"area": [1, 1, 2, 2], "w": [10, 10, 30, 30], "y": [1, 3, 5, 9]})
    >>> ss.total("y", ss.declare(data, weight="w", strata="area"))[["estimate", "se"]].round(1)
          estimate     se
    term
    y        460.0  121.7
    """
    checks.check_frame(data, "data")
    weight, prob = checks.as_name(weight, "weight"), checks.as_name(prob, "prob")
    if weight is not None and prob is not None:
        raise SurveyError("Give weight= or prob=, not both: a weight is 1 / prob.")
    _protect_own_columns(data, weight, prob)
    if dropped := rows_dropped(data):
        warn(
            f"{counted(dropped, 'row')} of this sample were filtered out, and a new design cannot "
            "know of them, so standard errors may be too small. Declare first, and filter after."
        )
    stages = _stages(checks.as_names(strata, "strata"), checks.as_names(cluster, "cluster"))
    sizes = (
        list(population_size) if isinstance(population_size, list | tuple) else [population_size]
    )
    if len(sizes) == len(stages) + 1 and stages[-1].cluster:
        stages.append(StageRecipe())  # rows were sampled within the last clusters
    if len(sizes) > len(stages):
        raise SurveyError(
            f"population_size has {len(sizes)} entries for {len(stages)} stages. Give one a "
            "stage, and list each stage's unit in cluster=."
        )
    if strata is not None and sizes and isinstance(sizes[0], Real):
        raise SurveyError(
            f"population_size={sizes[0]!r} is one number, but each stratum has its own size. "
            "Put the sizes in a column, and pass its name."
        )
    levels = _levels(data, stages, sizes)
    weights, probs = _weights(data, weight, prob, levels)
    if prob is not None and probs is not None and strata is None and population_size is None:
        units = levels[0].units
        if len(levels) == 1 and np.allclose(units.spread(units.pick(probs)), probs):
            stages = [replace(stages[0], method="poisson", prob=prob)]
            levels = [replace(levels[0], prob=units.pick(probs), independent=True)]
    normalised = weight is not None and abs(weights.mean() - 1) < 1e-4 and np.ptp(weights) > 0
    published, columns = read_published(data, weight, weights, replicates, method, scale, rho)
    recipe = Recipe(
        "declared",
        tuple(stages),
        rows=len(data),
        strata=levels[0].strata.size,
        replicates=published,
        scaled=(weight is not None or probs is not None) and not bool(normalised),
        single_unit=checks.choice(single_unit, "single_unit", SINGLE_UNIT_RULES),
        weight=weight,
    )
    nesting = Nesting.of(levels, Runs.single(len(data)))
    return attach(data, Design(recipe, nesting, (weights,), prob=probs), columns)


def _protect_own_columns(data: pd.DataFrame, weight: Name | None, prob: Name | None) -> None:
    taken = set(reserved_columns(data))
    if not {"_design", "_weight0"} & taken:
        taken -= {"_weight"} & {weight} | {"_prob"} & {prob}
        if taken:
            raise SurveyError(
                f"The design needs the column names {listed(sorted(taken))}. Rename yours first."
            )


def _stages(strata: tuple[Name, ...], clusters: tuple[Name, ...]) -> list[StageRecipe]:
    first = StageRecipe(cluster=clusters[:1], strata=strata)
    return [first, *(StageRecipe(cluster=(name,)) for name in clusters[1:])]


def _levels(data: pd.DataFrame, stages: list[StageRecipe], sizes: Sequence[object]) -> list[Level]:
    keys = dict.fromkeys(stages[0].strata, "strata")
    for stage in stages:
        keys |= dict.fromkeys(stage.cluster, "cluster")
    cells = cells_of(data, keys)
    parents, levels = cells.prefix(stages[0].strata), []
    named = list(stages[0].strata)
    for depth, stage in enumerate(stages):
        units: Grouping = Singletons(len(data))
        if stage.cluster:
            within = cells.prefix([*named, *stage.cluster])
            finest = within.size == within.length
            units = cells.rows if finest else Grouping(cells.rows.spread(within.codes), within.size)
            strata: Grouping = Runs(np.bincount(within.pick(parents.codes)))
        elif parents.size > 1:
            within, strata = parents, cells.rows
        else:
            within, strata = parents, Runs.single(len(data))
        level = Level(units, strata, strata.counts, np.zeros(strata.size))
        if depth < len(sizes) and sizes[depth] is not None:
            population = _population(data, sizes[depth], level, cells, named)
            level = replace(level, population=population, fraction=level.drawn / population)
        levels.append(level)
        parents, named = within, [*named, *stage.cluster]
    return levels


def _population(
    data: pd.DataFrame, size: object, level: Level, cells: Cells, named: list[Name]
) -> Array:
    if isinstance(size, str):
        by_row = checks.numbers(data, size, "population_size")
    else:
        by_row = np.full(len(data), checks.number_between(size, "population_size", 0))
    population = level.by_stratum(by_row)

    def place(row: np.integer) -> str:
        if not named:
            return "the sample"
        keys = list(dict.fromkeys(named))
        return f"{listed(keys)} = {show(cells.labels(keys)[cells.rows.codes[row]])}"

    varying = level.row_strata.spread(population) != by_row
    if varying.any():
        raise SurveyError(
            f"population_size: column {size!r} varies within {place(varying.argmax())}. It must "
            "be the same in all rows of a stratum: check strata= and cluster=."
        )
    short = level.row_strata.spread(population < level.drawn)
    if short.any():
        row = short.argmax()
        raise SurveyError(
            f"population_size is {by_row[row]:g} for {place(row)}, which has "
            f"{level.drawn[level.row_strata.codes[row]]} sampled units. Give the number of "
            "units in the population, not a sampling fraction."
        )
    return population


def _weights(
    data: pd.DataFrame, weight: Name | None, prob: Name | None, levels: list[Level]
) -> tuple[Array, Array | None]:
    """Give the weights, and the inclusion probabilities where they are known."""
    if weight is not None:
        weights = checks.numbers(data, weight, "weight")
        checks.require_rows(weights >= 0, weights, weight, "weight", "0 or more")
        if not weights.any():
            raise SurveyError(f"weight: column {weight!r} is 0 in every row. Name another.")
        return weights.copy(), None
    if prob is not None:
        probs = checks.probabilities(data, prob)
        checks.require_rows(probs > 0, probs, prob, "prob", "above 0 in a selected row")
        return 1 / probs, probs.copy()
    sized = [level for level in levels if level.population is not None]
    if not sized:
        return np.ones(len(data)), None
    if len(sized) < len(levels):
        raise SurveyError(
            f"population_size covers {len(sized)} of {len(levels)} stages, so the weights do not "
            "follow from it. Add weight=, or the missing sizes."
        )
    probs = np.prod([level.row_strata.spread(level.fraction) for level in levels], axis=0)
    return 1 / probs, probs
