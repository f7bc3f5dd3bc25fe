"""Planning a sample's design anew on its frame, once that has proved to be the right one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, listed, show
from surveysel.core.labels import cells_of, positions_in
from surveysel.design.columns import Design
from surveysel.design.recipe import Recipe, StageRecipe
from surveysel.efficiency.matching import NOT_ITS_FRAME, check_values
from surveysel.sampling.census import Census
from surveysel.sampling.execute import Frame, census_of, check_population
from surveysel.sampling.layout import Layout, layouts
from surveysel.sampling.plan import Plan


def _repeatable_stages(recipe: Recipe) -> tuple[StageRecipe, ...]:
    if recipe.origin != "declared":
        return recipe.stages
    if len(recipe.stages) > 1 or recipe.published:
        raise SurveyError(
            "frame= repeats the draw, and a declared sample with several stages or published "
            "replicates does not say how its units were chosen. Draw one like it with "
            "multistage_sample(), and pass that."
        )
    (stage,) = recipe.stages
    if stage.method != "poisson" and recipe.weight is None and "_of1" not in recipe.stored:
        raise SurveyError(
            "frame= repeats the draw, but this sample was declared without weight=, prob= or "
            "population_size=, so how its rows were selected is not known. Declare one of them."
        )
    # Declared clusters nest in their strata.
    return (replace(stage, cluster=(*stage.strata, *stage.cluster) if stage.cluster else ()),)


def plan_on_frame(
    sample: pd.DataFrame, design: Design, frame: Frame, columns: Sequence[Name]
) -> tuple[Plan, float]:
    """Plan a sample's design anew, and check the frame's counts and its values of `columns`.

    Also gives the factor on the plan's weights, since declared weights may be on any scale.
    """
    design.require_whole("frame=", "Pass the whole sample, and select rows with where=.")
    check_population(frame)
    stages = _repeatable_stages(design.recipe)
    census = census_of(frame, stages, "frame=")
    cell, first, take = _cells_in(census, sample), Layout(census, stages[0], ()), None
    if stages[0].method != "poisson":
        strata = first.stratum_cells.codes[design.nesting.levels[0].units.pick(cell)]
        take = np.bincount(strata, minlength=first.strata.size)
        if not take.all():
            raise SurveyError(
                f"{NOT_ITS_FRAME} the sample has no stratum {listed(first.labels[take == 0])} of "
                f"{listed(stages[0].strata)}."
            )
    _check_counts(design, census, stages, cell)
    drivers = [name for s in stages for name in (s.size, s.prob, *s.order) if name is not None]
    drivers = [name for name in drivers if name != "rows"]
    checked = dict.fromkeys([*census.cells.names, *drivers, *columns])
    responding = sample.iloc[np.flatnonzero(design.weights > 0)]
    check_values(responding, frame, list(checked))
    if stages[0].method == "systematic" and not stages[0].order:
        rows = (stages[0].start + np.arange(design.length) * len(frame)) // design.length
        try:
            check_values(responding, census.take(rows)[0], list(checked))
        except SurveyError as error:
            raise SurveyError(
                f"{NOT_ITS_FRAME} its rows are in another order, which makes another systematic "
                "design. Restore the order."
            ) from error
    plan = Plan.of(census, stages, take)
    if design.recipe.origin == "convenience":
        return plan, 1.0
    expected, declared = _expected_counts(plan, sample, cell), design.recipe.weight
    ratio = design.chain[0] * expected
    if not np.allclose(ratio, 1 if declared is None else ratio.mean(), rtol=1e-2):
        raise SurveyError(
            f"{NOT_ITS_FRAME} it gives other probabilities: check {listed(drivers or checked)}."
            if declared is None
            else "frame= repeats the draw with equal probabilities within strata, but the "
            f"weights in {declared!r} are not N / n on this frame. Declare the design "
            "weights, and add any weighting with poststratify() or rake()."
        )
    return plan, 1.0 if declared is None else float(design.chain[0].sum() / (1 / expected).sum())


def _cells_in(census: Census, sample: pd.DataFrame) -> Array:
    """Give each row of the sample its cell of the frame."""
    own = cells_of(sample, dict.fromkeys(census.cells.names, "frame="), "sample")
    if not own.names:
        return own.rows.codes
    found = positions_in(census.cells.labels(), own.labels())
    if (found < 0).any():
        raise SurveyError(
            f"{NOT_ITS_FRAME} it has no {listed(own.names)} = "
            f"{listed(own.labels()[found < 0], 3)}. "
            "A saved key, such as a date, may have come back as another type."
        )
    return own.rows.spread(found)


def _check_counts(
    design: Design, census: Census, stages: Sequence[StageRecipe], cell: Array
) -> None:
    for layout, level in zip(layouts(census, stages), design.nesting.levels, strict=True):
        stage = layout.recipe
        keys = (*layout.above, *stage.strata)
        available = layout.strata.counts[layout.stratum_cells.codes[cell]]
        if level.population is None:
            needed = np.maximum(available, level.row_strata.spread(level.drawn))
        else:
            needed = level.row_strata.spread(level.population)
        units = f"units of {listed(stage.cluster)}" if stage.cluster else "rows"
        comparisons = [(units, keys, available, needed)]
        if stage.cluster and stage is stages[-1]:
            rows = layout.rows.counts[layout.unit_cells.codes[cell]]
            comparisons.append(
                ("rows", (*keys, *stage.cluster), rows, level.units.spread(level.units.counts))
            )
        for what, within, has, needs in comparisons:
            if (has != needs).any():
                row, names, place = int((has != needs).argmax()), list(dict.fromkeys(within)), ""
                if names:
                    place = f" in {listed(names)} = {show(census.cells.labels(names)[cell[row]])}"
                raise SurveyError(
                    f"{NOT_ITS_FRAME} it has {has[row]:,} {what}{place}, and the design has "
                    f"{needs[row]:,.0f}."
                )


def _expected_counts(plan: Plan, sample: pd.DataFrame, cell: Array) -> Array:
    """Give how often the plan would draw each row of the sample, on average."""
    expected = np.ones(len(sample))
    for stage in plan.stages:
        layout, recipe = stage.layout, stage.recipe
        strata = Grouping(layout.stratum_cells.codes[cell], layout.strata.size)
        driver = recipe.prob if recipe.size is None else recipe.size
        if recipe.cluster:
            expected *= stage.expected[layout.unit_cells.codes[cell]]
        elif driver is None:
            expected *= strata.spread(stage.rate)
        else:
            expected *= stage.expected_from(
                checks.numbers(sample, driver, "frame=", "sample"), strata
            )
    return expected
