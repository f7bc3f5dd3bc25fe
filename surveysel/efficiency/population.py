"""A sample's design and weighting, laid over its frame in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, divide
from surveysel.core.checks import Name
from surveysel.design.columns import Design
from surveysel.design.nesting import Nesting
from surveysel.design.recipe import Recipe, StageRecipe
from surveysel.efficiency.frame_plan import plan_on_frame
from surveysel.efficiency.frame_steps import on_frame
from surveysel.sampling.census import PandasCensus
from surveysel.sampling.plan import Draws, Plan
from surveysel.weighting.chain import Chain
from surveysel.weighting.steps import Weights


@dataclass(frozen=True)
class FramedDesign:
    """Arrays by row follow the census's numbering; `order` gives their frame positions."""

    recipe: Recipe
    plan: Plan
    order: Array | None
    chain: Chain = field(default_factory=Chain)
    scale: float = 1.0  # turns the plan's weights into the sample's design weights

    @classmethod
    def of(
        cls, sample: pd.DataFrame, design: Design, frame: pd.DataFrame, columns: Sequence[Name]
    ) -> "FramedDesign":
        """Check the frame against the sample's design and its values of `columns`."""
        plan, scale = plan_on_frame(sample, design, checks.check_frame(frame, "frame"), columns)
        census = plan.stages[0].layout.census
        assert isinstance(census, PandasCensus)
        sorted_rows = census.cells.names or plan.stages[0].recipe.order
        framed = cls(design.recipe, plan, census.order if sorted_rows else None)
        steps = zip(Chain.of(design).steps, design.steps, design.chain, strict=False)
        chain = Chain([on_frame(*step, sample, frame) for step in steps]).take(framed.index)
        return replace(framed, chain=chain, scale=scale)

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
