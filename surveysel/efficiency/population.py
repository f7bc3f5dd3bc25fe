"""A sample's design laid over its frame, once the frame has proved to be the right one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping, divide
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, listed, show
from surveysel.core.labels import cells_of, positions_in
from surveysel.design.columns import Design
from surveysel.design.nesting import Nesting
from surveysel.design.recipe import Recipe, StageRecipe, StepRecipe
from surveysel.efficiency.matching import NOT_ITS_FRAME, match_rows
from surveysel.estimators.covariates import Covariates
from surveysel.sampling.census import PandasCensus, design_keys
from surveysel.sampling.layout import Layout
from surveysel.sampling.plan import Draws, Plan
from surveysel.weighting.chain import Chain, build_step
from surveysel.weighting.steps import Calibration, Step, Weights


@dataclass(frozen=True)
class FramedDesign:
    """Arrays by row follow the census's numbering; `order` gives their frame positions."""

    recipe: Recipe
    plan: Plan
    order: Array | None
    chain: Chain = Chain()
    scale: float = 1.0  # turns the plan's weights into the sample's design weights

    @classmethod
    def of(
        cls, sample: pd.DataFrame, design: Design, frame: pd.DataFrame, columns: Sequence[Name]
    ) -> "FramedDesign":
        """Check the frame against the sample's design and its values of `columns`."""
        design.require_whole("frame=", "Pass the whole sample, and select rows with where=.")
        stages = _repeatable_stages(design.recipe)
        keys = design_keys(stages)
        census = PandasCensus(checks.check_frame(frame, "frame"), keys, stages[0].order)
        drivers = [name for s in stages for name in (s.size, s.prob, *s.order) if name is not None]
        drivers = [name for name in drivers if name != "rows" and name in sample.columns]
        twins = match_rows(sample, frame, [*keys, *drivers], columns, design.weights > 0)
        first = Layout(census, stages[0], ())
        take = None
        if stages[0].method != "poisson":
            level = design.nesting.levels[0]
            strata = first.stratum_cells.codes[level.units.pick(census.cells.rows.codes[twins])]
            take = np.bincount(strata, minlength=first.strata.size)
            if not take.all():
                lacking = listed(first.labels[take == 0])
                raise SurveyError(
                    f"{NOT_ITS_FRAME} the sample has no stratum {lacking} of {listed(stages[0].strata)}."
                )
        _check_counts(design, census, stages, twins)
        plan = Plan.of(census, stages, take)
        framed = cls(design.recipe, plan, census.order if keys or stages[0].order else None)
        framed = replace(framed, scale=_weight_scale(framed, design, twins))
        steps = zip(Chain.of(design).steps, design.steps, design.chain, strict=False)
        on_frame = [
            _on_frame(step, parts, weights, sample, frame) for step, parts, weights in steps
        ]
        return replace(framed, chain=Chain(on_frame).take(framed.index))

    def simple_random(self, n: int) -> "FramedDesign":
        """Give the baseline: a simple random sample of the same rows, with no weighting."""
        stages = (StageRecipe(n=n),)
        census = PandasCensus(pd.DataFrame(index=pd.RangeIndex(len(self.plan.expected))), {})
        return FramedDesign(Recipe("drawn", stages, n, 1), Plan.of(census, stages), self.order)

    @property
    def index(self) -> Array | None:
        return None if self.order is None else self.order[None]

    def expected_weights(self, expected: Array) -> Weights:
        """Give each row's average weight, counting 0 when it is not drawn."""
        if self.recipe.origin == "convenience":
            return Weights(expected, expected)
        return Weights(divide(expected, self.plan.expected) * self.scale, expected)

    def as_analysed(self, draws: Draws) -> Nesting:
        """Give the nesting that standard errors would use, knowing only what the sample knows."""
        known = self.recipe.independent or "_of1" in self.recipe.stored
        return draws.nesting if known else draws.nesting.as_unknown()

    @cached_property
    def size(self) -> float:
        """The expected number of responding rows."""
        rates = [getattr(step, "responded", 1.0) for step in self.chain.steps]
        return float(np.sum(self.plan.expected * np.prod(np.broadcast_arrays(1.0, *rates), axis=0)))


def _repeatable_stages(recipe: Recipe) -> tuple[StageRecipe, ...]:
    if recipe.origin != "declared":
        return recipe.stages
    if len(recipe.stages) > 1 or (recipe.replicates and recipe.replicates.published):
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


def _check_counts(
    design: Design, census: PandasCensus, stages: Sequence[StageRecipe], twins: Array
) -> None:
    cell = census.cells.rows.codes[twins]
    above: tuple[Name, ...] = ()
    for stage, level in zip(stages, design.nesting.levels, strict=True):
        layout = Layout(census, stage, above)
        above = (*above, *stage.strata)
        strata = layout.stratum_cells.codes[cell]
        found = layout.strata.counts[strata]
        checked = []
        if level.population is not None:
            checked.append((stage.cluster, above, found, level.row_strata.spread(level.population)))
        elif (level.row_strata.spread(level.drawn) > found).any():
            checked.append((stage.cluster, above, found, level.row_strata.spread(level.drawn)))
        above = (*above, *stage.cluster)
        if stage.cluster and stage is stages[-1]:
            rows = layout.rows.counts[layout.unit_cells.codes[cell]]
            checked.append(((), above, rows, level.units.spread(level.units.counts)))
        for cluster, keys, has, needs in checked:
            if (has != needs).any():
                row, names = int((has != needs).argmax()), list(dict.fromkeys(keys))
                place = (
                    f" in {listed(names)} = {show(census.cells.labels(names)[cell[row]])}"
                    if names
                    else ""
                )
                units = f"units of {listed(cluster)}" if cluster else "rows"
                raise SurveyError(
                    f"{NOT_ITS_FRAME} it has {has[row]:,} {units}{place}, and the design has "
                    f"{needs[row]:,.0f}."
                )


def _weight_scale(framed: FramedDesign, design: Design, twins: Array) -> float:
    """Check that the frame gives the sample's design weights, up to one factor."""
    if design.recipe.origin == "convenience":
        return 1.0
    expected = framed.plan.expected
    if framed.order is not None:
        expected = np.empty(len(expected))
        expected[framed.order] = framed.plan.expected
    ratio = design.chain[0] * expected[twins]
    declared = design.recipe.origin == "declared"
    scale = float(ratio.mean()) if declared else 1.0
    if not np.allclose(ratio, scale, rtol=1e-2):
        stage = design.recipe.stages[0]
        if declared and stage.prob is None:
            raise SurveyError(
                f"frame= repeats the draw with equal probabilities within strata, but the weights "
                f"in {design.recipe.weight!r} are not N / n on this frame. Declare the design "
                "weights, and add any weighting with poststratify() or rake()."
            )
        drivers = [name for s in design.recipe.stages for name in (s.size, s.prob) if name]
        raise SurveyError(f"{NOT_ITS_FRAME} its {listed(drivers)} gives other probabilities.")
    return 1.0 if abs(scale - 1) < 1e-6 else scale


def _on_frame(
    step: Step,
    parts: Mapping[str, Array],
    weights: Array,
    sample: pd.DataFrame,
    frame: pd.DataFrame,
) -> Step:
    """Rebuild a weighting step on the frame's rows, with the same targets."""
    if not isinstance(step, Calibration):
        return step
    recipe, built, sizes = step.recipe, {}, []
    for j, keys in enumerate(recipe.margins):
        built[f"cell{j}"], size = _cells(recipe, keys, parts[f"cell{j}"], sample, frame)
        sizes.append(size)
    if recipe.formula is None:
        columns = [checks.numbers(frame, name, "by", "frame") for name in recipe.covariates]
    else:
        columns = list(Covariates(recipe.formula, sample, None).on(frame, "frame"))
    built |= {f"x{j}": values for j, values in enumerate(columns)}
    if recipe.method == "nonresponse":
        classes, answering = Grouping(parts["cell0"], sizes[0]), weights * parts["responded"]
        overall = answering.sum() / weights.sum()
        built["responded"] = divide(classes.sum(answering), classes.sum(weights), overall)[
            built["cell0"]
        ]
    rebuilt = build_step(recipe, built, sizes)
    assert isinstance(rebuilt, Calibration)
    # A reference sample estimates the frame's totals anew in each draw.
    targets = step.targets if step.noise is None else np.sum(columns, axis=1)[None]
    return replace(rebuilt, targets=targets, noise=step.noise)


def _cells(
    recipe: StepRecipe,
    keys: tuple[Name, ...],
    stored: Array,
    sample: pd.DataFrame,
    frame: pd.DataFrame,
) -> tuple[Array, int]:
    """Give the frame's rows the sample's codes of a margin's cells; also count the cells."""
    if not keys:
        return np.zeros(len(frame), np.intp), 1
    own, theirs = (
        cells_of(t, dict.fromkeys(keys, "by"), n) for t, n in ((sample, "sample"), (frame, "frame"))
    )
    codes, size = own.rows.pick(stored).astype(np.intp), int(stored.max()) + 1
    if own.rows.size != size or (own.rows.spread(codes) != stored).any():
        raise SurveyError(
            f"Column {listed(keys)} has been edited since the sample was weighted by it. Restore it."
        )
    found = positions_in(own.labels(), theirs.labels())
    codes, new = codes[found], found < 0
    if new.any() and recipe.method != "nonresponse":
        raise SurveyError(
            f"{NOT_ITS_FRAME} the weighting has no target for {listed(keys)} = "
            f"{listed(theirs.labels()[new])}."
        )
    codes[new] = size + np.arange(new.sum())
    return theirs.rows.spread(codes), size + int(new.sum())
