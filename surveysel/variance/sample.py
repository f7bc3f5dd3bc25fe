"""The linearised variance of estimates from one real sample, through its weighting steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surveysel.core.arrays import Array
from surveysel.design.columns import Design
from surveysel.design.nesting import Nesting
from surveysel.variance.linearised import Lineariser, Spread, weighting_spreads
from surveysel.weighting.chain import Chain, stored_trace


@dataclass(frozen=True)
class WholeSample:
    """Works on all the rows, since weighting spreads a subpopulation's influence over them."""

    design: Design
    nesting: Nesting
    single_unit: str

    @cached_property
    def _chain(self) -> Chain:
        return Chain.of(self.design)

    @cached_property
    def lineariser(self) -> Lineariser:
        return Lineariser(self.nesting, self.single_unit)

    def widen(self, values: Array, rows: Array | None) -> Array:
        """Copy influence values (terms, rows in use) to all the rows."""
        if rows is None:
            return values.copy()
        wide = np.zeros((len(values), self.design.length))
        wide[:, rows] = values
        return wide

    def scores(self, influence: Array) -> tuple[Array, list[Spread]]:
        """Overwrite influence values with scores; also give what resampling the rows misses."""
        if self.design.scale != 1:
            influence *= self.design.scale
        scores, pull = self._chain.backward(stored_trace(self.design), influence[:, None])
        fraction = self.nesting.row_fraction() if pull.response else 0.0
        added = [
            *weighting_spreads(pull, fraction),
            *below_replicates(self.design, self.nesting, scores[:, 0]),
        ]
        return scores[:, 0], added


def below_replicates(design: Design, nesting: Nesting, scores: Array) -> list[Spread]:
    """Give the later stages' variance, which a first-stage correction takes out of replicates."""
    if design.recipe.replicates is None or design.recipe.published or len(nesting.levels) == 1:
        return []
    return list(Lineariser(nesting, below_replicates=True).spreads(scores))
